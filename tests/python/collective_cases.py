"""What each rank runs for test_collectives.py, on the devices that are its arguments."""

import itertools
import os
import sys
import threading

import numpy as np
import pytest

import headrace as hr
from conftest import KERNELS, PATIENCE, Gate

DTYPES = ["uint8", "int8", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"]
REDUCTIONS = {"sum": np.sum, "product": np.prod, "min": np.min, "max": np.max, "mean": np.mean}
TRAY = 1 << 20  # the most bytes that MPI is given at once
TRANSPORT = "gloo" if hr.get_job().launcher == "torchrun" else "mpi"
CASES = []


def case(function):
    CASES.append(function)


def of_ranks(comm, count, dtype="float32"):
    """What every rank gives: small whole numbers, so that each reduction is exact."""
    least = 0 if dtype.startswith("u") else -4
    return np.random.default_rng(count).integers(least, 5, (comm.size, count)).astype(dtype)


def ones(count):
    return hr.Array.from_host(np.ones(count, "float32"))


def expect(comm, array, values):
    comm.wait()
    np.testing.assert_array_equal(array.numpy(), values)


def expect_failure(comm, cause):
    stream = comm.device.communication_stream
    with pytest.raises((hr.ExecutionError, ZeroDivisionError)) as caught:
        stream.synchronize()
    assert cause in str(caught.value), caught.value
    stream.clear_error()


# ---- Values ----


@case
def every_reduction_of_every_dtype(comm):
    for dtype, (op, reduce) in itertools.product(DTYPES, REDUCTIONS.items()):
        if op == "mean" and "int" in dtype:
            continue
        values = of_ranks(comm, 3 * comm.size, dtype)
        if op in ("min", "max") and "int" in dtype:
            values[1, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
        wanted = reduce(values.astype("float64") if op == "mean" else values, 0).astype(dtype)
        whole, part = hr.Array.from_host(values[comm.rank]), hr.Array(3, dtype)
        comm.reduce_scatter(part, whole, op=op)
        comm.all_reduce(whole, op=op)
        expect(comm, whole, wanted)
        expect(comm, part, wanted.reshape(-1, 3)[comm.rank])


# Long enough for MPI's vector code, with some left over for its scalar code.
VECTORS_AND_A_TAIL = 1003


@case
def integers_wrap_and_compare_as_in_c_wherever_they_lie(comm):
    for dtype, op in itertools.product(DTYPES[:6], ("sum", "product", "min", "max")):
        limits, shape = np.iinfo(dtype), (comm.size, comm.size * VECTORS_AND_A_TAIL)
        values = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, True)
        wanted = REDUCTIONS[op](values, 0).astype(dtype)
        whole, part = hr.Array.from_host(values[comm.rank]), hr.Array(VECTORS_AND_A_TAIL, dtype)
        comm.reduce_scatter(part, whole, op=op)
        comm.all_reduce(whole, op=op)
        expect(comm, whole, wanted)
        expect(comm, part, wanted.reshape(comm.size, -1)[comm.rank])


@case
def a_nan_loses_to_any_number_wherever_it_lies(comm):
    choices = [np.nan, -np.nan, np.inf, -np.inf, -2.5, -1, 0, 3]
    for dtype, (op, choose) in itertools.product(DTYPES[6:], [("min", np.fmin), ("max", np.fmax)]):
        shape = comm.size, VECTORS_AND_A_TAIL
        values = np.random.default_rng(0).choice(choices, shape).astype(dtype)
        whole = hr.Array.from_host(values[comm.rank])
        comm.all_reduce(whole, op=op)
        expect(comm, whole, choose.reduce(values))


@case
def narrow_floats_are_summed_wide_and_rounded_once(comm):
    bits = np.arange(1 << 16, dtype="uint16")
    every = np.stack([np.random.default_rng(rank).permutation(bits) for rank in range(comm.size)])
    every[2:] = 0  # so that the order of adding does not matter
    with np.errstate(all="ignore"):
        halves = hr.Array.from_host(every[comm.rank].view("float16"))
        comm.all_reduce(halves)
        expect(comm, halves, every.view("float16").astype("float32").sum(0).astype("float16"))

    # 256 + 1 + 1 needs the wide sum; 257 and 259 are ties; then -3, an overflow and a NaN.
    given = [[256, 256, 258, -1, 2.0**127, np.nan], [1, 1, 1, -1, 2.0**127, 0], [1, 0, 0, -1, 0, 0]]
    data = hr.Array.from_host((np.float32(given[comm.rank]).view("uint32") >> 16).astype("uint16"))
    comm.all_reduce(data.buffer, dtype="bfloat16")
    comm.wait()
    sums = (data.numpy().astype("uint32") << 16).view("float32")
    np.testing.assert_array_equal(sums, [258, 256, 260, -3, np.inf, np.nan])


@case
def gathers_and_scatters_apart_and_in_place(comm):
    values, mine = of_ranks(comm, 6), slice(2 * comm.rank, 2 * comm.rank + 2)
    whole, gathered = hr.Array.from_host(values[comm.rank]), hr.Array((comm.size, 6))
    comm.all_gather(gathered, whole)
    expect(comm, gathered, values)

    comm.reduce_scatter(whole[mine], whole)
    wanted = values[comm.rank].copy()
    wanted[mine] = values.sum(0)[mine]
    expect(comm, whole, wanted)
    comm.all_gather(whole, whole[mine])
    expect(comm, whole, values.sum(0))


@case
def broadcasts_and_messages(comm):
    values = of_ranks(comm, 100_000, "int16")  # too long for MPI to send unasked
    data, other = hr.Array.from_host(values[comm.rank]), hr.Array(100_000, "int16")
    before, after = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    comm.send_receive(data, after, other, before)
    expect(comm, other, values[before])
    if comm.rank == 0:
        comm.send(data, 2)
    elif comm.rank == 2:
        comm.receive(other, 0)
        expect(comm, other, values[0])
    comm.broadcast(data, root=1)
    comm.all_reduce(hr.Array(0))
    expect(comm, data, values[1])


@case
def long_collectives_go_in_pieces(comm):
    if comm.device.type != "cpu":  # the pieces are MPI's, whatever the device
        return
    for dtype in "int32", "float16":
        values = of_ranks(comm, comm.size * (TRAY // 12 + 5), dtype)
        sums = values.sum(0, dtype="float32").reshape(comm.size, -1)
        first, second = (hr.Array.from_host(values[comm.rank].reshape(sums.shape)) for _ in "12")
        comm.all_reduce(first)
        comm.reduce_scatter(second[comm.rank], second)
        comm.all_gather(second, second[comm.rank])
        expect(comm, first, sums)
        expect(comm, second, sums)
    data = hr.Array.from_host(values[comm.rank])
    comm.broadcast(data, root=2)
    expect(comm, data, values[2])


@case
def long_messages_may_be_answered_in_either_order(comm):
    if comm.device.type != "cpu" or comm.rank == 2:
        return
    for size, order in (0, "sr"), (2 * TRAY, "sr"), (2 * TRAY + 1, "rs"):
        values = of_ranks(comm, size, "int8")
        mine, theirs = hr.Array.from_host(values[comm.rank]), hr.Array(size, "int8")
        if comm.rank == 0:
            comm.send_receive(mine, 1, theirs, 1)
        for step in order * comm.rank:
            comm.send(mine, 0) if step == "s" else comm.receive(theirs, 0)
        expect(comm, theirs, values[1 - comm.rank])


@case
def contiguous_buffers_are_fused(comm):
    values = [of_ranks(comm, count) for count in (3, 0, 128, 200, 1)]
    buffers = hr.Buffer.contiguous([each[0].nbytes for each in values])
    arrays = [hr.Array.from_buffer(each, each.nbytes // 4, "float32") for each in buffers]
    for array, each in zip(arrays, values, strict=True):
        array.copy_from(each[comm.rank])
    with hr.capture() as graph:
        comm.all_reduce(arrays)
        comm.wait()
    comm.all_reduce(arrays)
    comm.wait()
    graph.launch()
    for array, each in zip(arrays, values, strict=True):
        expect(comm, array, comm.size * each.sum(0))
    for wrong in (arrays[::-1], [arrays[0], arrays[3]], [arrays[0][:2], arrays[2]]):
        with pytest.raises(ValueError, match="back to back"):
            comm.all_reduce(wrong)


@case
def bad_requests_are_refused_and_break_nothing(comm):
    x, graph = hr.Array.from_host(np.ones(6, "float32")), hr.Graph()
    temps = [graph.temp("a", 4), graph.temp("b", 4)]
    laid_out = [hr.Array((2, 2), layout=layout) for layout in ("CN", "NC")]
    fused = hr.Buffer.contiguous([8, 4, 4]), hr.Buffer.contiguous([4, 8, 4])
    for kind, cause, request in [
        (ValueError, "does not go with", lambda: comm.all_reduce(x, hr.Array(5))),
        (ValueError, "does not go with", lambda: comm.all_gather(x, hr.Array(3))),
        (ValueError, "have the shape", lambda: comm.all_reduce(hr.Array((2, 3)), hr.Array((3, 2)))),
        (ValueError, "have the shape", lambda: comm.all_gather(hr.Array((6, 3)), x)),
        (ValueError, "source must have", lambda: comm.reduce_scatter(x, hr.Array((6, 3)))),
        (ValueError, "layout NC into one of CN", lambda: comm.all_reduce(*laid_out)),
        (ValueError, "piece of 4 bytes", lambda: comm.all_reduce(*fused, dtype="uint8")),
        (ValueError, "overlap", lambda: comm.all_reduce(x[:4], x[1:5])),
        (ValueError, "whole, aligned", lambda: comm.all_reduce(hr.Buffer(6), dtype="int32")),
        (ValueError, "mean needs floats", lambda: comm.all_reduce(hr.Array(1, "int8"), op="mean")),
        (ValueError, "ranks are 0 to 2", lambda: comm.broadcast(x, 3)),
        (ValueError, "itself", lambda: comm.send(x, comm.rank)),
        (ValueError, "needs a target", lambda: comm.broadcast([])),
        (ValueError, "op is one of", lambda: comm.all_reduce(x, op="avg")),
        (ValueError, "communicator is for", lambda: comm.broadcast(hr.Buffer(4, "sim:1"))),
        (TypeError, "one dtype", lambda: comm.all_reduce(x, dtype="int32")),
        (TypeError, "not ndarray; pass hr.from_dlpack", lambda: comm.all_reduce(np.ones(1))),
        (TypeError, "give one", lambda: comm.all_reduce(x.buffer)),
        (TypeError, "expected a buffer", lambda: comm.broadcast(temps[0])),
        (
            ValueError,
            "no earlier node",
            lambda: comm.send(temps[0], (comm.rank + 1) % 3, graph=graph),
        ),
        (ValueError, "in a group", lambda: comm.receive(temps, (comm.rank + 1) % 3, graph=graph)),
    ]:
        with pytest.raises(kind, match=cause):
            request()
    comm.all_reduce(x)
    expect(comm, x, [comm.size] * 6)


@case
def a_graphs_bindings_must_suit_its_collectives(comm):
    graph, values = hr.Graph(), of_ranks(comm, 6)
    x, y = graph.input("x", 24), graph.output("y", 24)
    every = graph.output("every", 24 * comm.size)
    graph.bind(x, hr.Array.from_host(values[comm.rank].reshape(2, 3)))
    with pytest.raises(TypeError, match="'x' is in a collective, so its Array must be int32"):
        comm.all_reduce(y, x, dtype="int32", graph=graph)
    comm.all_reduce(y, x, dtype="float32", graph=graph)
    comm.all_gather(every, x, graph=graph)
    with pytest.raises(TypeError, match="must be float32, not int32"):
        graph.bind(y, hr.Array((2, 3), "int32"))
    for tensor, shape in (y, (3, 2)), (every, (comm.size, 3, 2)):
        graph.bind(tensor, hr.Array(shape))
        with pytest.raises(ValueError, match=f"between '{tensor.name}'"):
            graph.launch()
        graph.bind(tensor, None)
    for shape in (comm.size, 2, 3), (comm.size * 2, 3):
        graph.bind(y, sums := hr.Array((2, 3)))
        graph.bind(every, gathered := hr.Array(shape))
        graph.launch()
        expect(comm, sums, values.sum(0).reshape(2, 3))
        expect(comm, gathered, values.reshape(shape))


# ---- Order ----


@case
def collectives_keep_their_order_across_streams(comm):
    streams = hr.Stream(), hr.Stream()
    arrays = [hr.Array.from_host(np.float32([comm.rank + 10 * i])) for i in range(2)]
    comm.device.synchronize()
    gate = Gate(streams[comm.rank % 2])
    for stream, array in zip(streams, arrays, strict=True):
        comm.all_reduce(array, stream=stream)
    if comm.rank % 2 == 0:
        with pytest.raises(TimeoutError):
            streams[1].synchronize(0.02)
    gate.open()
    assert [a.tolist(s) for a, s in zip(arrays, streams, strict=True)] == [[3], [33]]


@case
def the_pool_keeps_a_released_source_until_it_is_read(comm):
    source, total = hr.Array.from_host(np.ones(256, "float32")), hr.Array(256)
    gate = Gate(comm.device.communication_stream)
    comm.all_reduce(total, source)
    source.free()
    for other in [hr.Array(256) for _ in range(8)]:
        other.fill(0)
    comm.device.current_stream.synchronize()
    gate.open()
    expect(comm, total, [comm.size] * 256)


# ---- Graphs ----


@case
def a_graph_has_many_fused_collectives_in_every_mode(comm):
    scale = hr.Module(KERNELS)["scale"]
    graph = hr.Graph()
    n = graph.dimension("n", 40)
    x, y = graph.input("x", n * 4), graph.output("y", 9 * 160)
    graph.fill(y, 0)
    for first in (0, 3, 6):
        members = [graph.temp(f"t{first + i}", n * 4) for i in range(3)]
        for i, member in enumerate(members, first):
            graph.add(scale, n, member, x, i)
        group = graph.group("bucket", members, alignment=4 if first else 0)
        comm.all_reduce(group, dtype="float32", graph=graph)
        for i, member in enumerate(members, first):
            graph.copy(y[160 * i :], member)
    modes = [("dynamic", "nodes"), *(("planned", d) for d in ("nodes", "replay", "groups"))]
    for turn, count in itertools.product(range(4), (40, 7)):
        # No two ranks schedule it alike.
        graph.memory, graph.dispatch = modes[(turn + comm.rank) % 4]
        graph.streams = 1 + comm.rank
        values = of_ranks(comm, count)
        graph.set(n, count)
        graph.bind(x, hr.Array.from_host(values[comm.rank]))
        graph.launch()
        result = hr.Array.from_buffer(graph.take(y), (9, 40), "float32").numpy()
        np.testing.assert_array_equal(result[:, :count], np.outer(range(9), values.sum(0)))


@case
def a_graph_computes_while_its_collective_waits(comm):
    """Rank 0 gets past its all-reduce before the others have queued theirs."""
    scale, signals = hr.Module(KERNELS)["scale"], hr.Communicator()
    for memory in ("dynamic", "planned"):
        graph, passed = hr.Graph(memory=memory), threading.Event()
        x, y = hr.Array.from_host(np.float32([1])), hr.Array(1)
        first, second = graph.temp("first", 4), graph.temp("second", 4)
        graph.add(scale, 1, first, x, 2)
        comm.all_reduce(first, dtype="float32", graph=graph)
        graph.add(scale, 1, second, x, 3)
        graph.add_host(passed.set, reads=[second])
        graph.copy(y, first)
        if comm.rank == 0:
            graph.launch()
            assert passed.wait(PATIENCE)
            assert not comm.device.communication_stream.query()
        aside = hr.Stream()
        signals.broadcast(hr.Array.from_host(np.float32([1]), stream=aside), stream=aside)
        aside.synchronize()
        if comm.rank != 0:
            graph.launch()
        assert y.tolist() == [2 * comm.size]


@case
def a_capture_replays_collectives_over_its_temps(comm):
    scale = hr.Module(KERNELS)["scale"]
    x, y = hr.Array(4), hr.Array((comm.size, 4))
    with hr.capture() as graph:
        doubled = hr.Array(4)
        scale.launch(4, doubled, x, 2)
        comm.all_reduce(doubled, op="max")
        comm.wait()
        comm.all_gather(y, doubled, stream=comm.device.current_stream)
        doubled.free()
    for turn, stream in enumerate([None, comm.device.communication_stream, None]):
        x.copy_from(np.full(4, comm.rank + turn, "float32"), stream)
        graph.launch(stream)
        assert y.tolist(stream) == [[2 * (2 + turn)] * 4] * comm.size


# ---- Failures, each of a communicator of its own ----


@case
def ranks_that_disagree_all_fail(_):
    for cause, request in [
        ("disagree on the size", lambda comm: comm.all_reduce(ones(1 + comm.rank))),
        ("disagree on the kind", lambda comm: comm.broadcast(ones(1), comm.rank)),
    ]:
        comm = hr.Communicator()
        for _ in range(2):  # it stays broken
            request(comm)
            expect_failure(comm, cause)


@case
def only_all_the_ranks_together_may_do_without_the_check(world):
    with pytest.raises(ValueError, match="unchecked collectives, but not all"):
        hr.Communicator(checked=world.rank != 1)
    # The check would refuse these two dtypes, whose sums have the same bits.
    comm, x = hr.Communicator(checked=False), hr.Array(1, "int32" if world.rank else "uint32")
    x.copy_from(np.ones(1, x.dtype))
    graph = None if comm.rank else hr.Graph()
    comm.all_reduce(x, graph=graph)
    if graph is not None:
        graph.launch()
    expect(comm, x, [comm.size])


@case
def a_message_of_the_wrong_size_is_refused(_):
    for sent, expected in (16, 8), (TRAY + 4, TRAY), (TRAY, 2 * TRAY):
        comm = hr.Communicator()
        if comm.rank == 0:
            comm.send(ones(sent // 4), 1)
        elif comm.rank == 1:
            comm.receive(hr.Buffer(expected), 0)
        comm.broadcast(ones(1))
        expect_failure(comm, f"rank 1 expects {expected} bytes")


@case
def a_message_that_has_failed_leaves_its_buffers_next_life_alone(world):
    if world.device.type != "cpu":
        return
    comm, x = hr.Communicator(), ones(TRAY // 2)
    if comm.rank == 0:
        comm.send_receive(x, 1, ones(1), 2)
        expect_failure(comm, "rank 2 has exited")
        x.fill(0)
    elif comm.rank == 2:
        del comm
    world.broadcast(ones(1))
    if world.rank == 1:
        comm.receive(x, 0)
        expect_failure(comm, "rank 2 has exited")
        x.copy_from(np.ones(x.size, "float32"))
    world.all_reduce(ones(x.size))  # meanwhile MPI carries on with all that it was ever given
    expect(world, x, 0 if world.rank == 0 else 1)


@case
def a_failure_on_one_rank_reaches_the_others(_):
    comm = hr.Communicator()
    if comm.rank == 1:
        comm.device.communication_stream.launch_host(lambda: 1 / 0)
    comm.all_reduce(ones(1))
    expect_failure(comm, "division by zero" if comm.rank == 1 else "rank 1 skipped")


@case
def a_rank_that_has_left_fails_only_what_needs_it(_):
    comm, x = hr.Communicator(), hr.Array.from_host(np.float32([7]))
    if comm.rank == 2:
        comm.send(x, 0)
        comm.device.synchronize()
        return
    comm.send_receive(x, 1 - comm.rank, ones(1), 1 - comm.rank)
    if comm.rank == 0:
        comm.receive(x, 2)
    expect(comm, x, [7])
    comm.receive(x, 2)
    expect_failure(comm, "rank 2 has exited or released")


def a_forked_child_is_refused(comm):
    if os.fork() == 0:
        with pytest.raises(RuntimeError, match="forked"):
            comm.broadcast(hr.Buffer(4))
        with pytest.raises(RuntimeError, match="forked"):
            hr.Communicator()
        sys.exit()
    assert os.wait()[1] == 0


def main():
    a_forked_child_is_refused(hr.Communicator("cpu"))
    for name in sys.argv[1:]:
        hr.set_device(name)
        comm = hr.Communicator(transport=TRANSPORT)
        assert (comm.size, comm.transport, comm.device) == (3, TRANSPORT, hr.Device(name))
        for function in CASES:
            function(comm)
            comm.device.synchronize()
    print("all passed")


if __name__ == "__main__":
    main()
