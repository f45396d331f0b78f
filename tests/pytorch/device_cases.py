"""The tests that test_torch_device.py runs, on two devices of the backing in $BACKING."""

import contextlib
import copy
import io
import itertools
import os
import sys
import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import headrace as hr
import headrace.torch
import zoo
from headrace import checker
from torch_support import assert_same, batches, mlp, training_step

BACKING, DEVICE = os.environ.get("BACKING", "cpu"), "headrace"
quick = pytest.mark.torch

torch.ones(1, requires_grad=True).sum().backward()  # autograd has counted the devices before ours
headrace.torch.register_device(BACKING, count=2)

_gate = threading.Event()
_library = torch.library.Library("cases", "DEF")
_library.define("wait(Tensor(a!) x) -> ()")
_library.impl("wait", lambda x: _gate.wait() and None, "CPU")
_library.define("twice(Tensor x) -> Tensor")
_library.impl("twice", lambda x: x * 2, "CPU")


@contextlib.contextmanager
def held():
    """The current stream runs nothing within the block, so a wait for it would hang."""
    _gate.clear()
    torch.ops.cases.wait(torch.empty(1, device=DEVICE))
    try:
        yield
    finally:
        _gate.set()


def ones(*shape):
    return torch.ones(shape, device=DEVICE)


def line():
    return sys._getframe(1).f_lineno


def reports_of(program):
    torch.accelerator.synchronize()
    try:
        with checker.checking():
            program()
            torch.accelerator.synchronize()
    except checker.CheckError as error:
        return error.reports
    return []


# ---- The interface ----


@quick
def test_it_is_the_accelerator_and_registers_only_once():
    assert torch.accelerator.current_accelerator().type == DEVICE
    assert torch.accelerator.device_count() == torch.headrace.device_count() == 2
    headrace.torch.register_device(BACKING, count=2)
    with pytest.raises(RuntimeError, match="already registered"):
        headrace.torch.register_device(BACKING, count=1)
    with pytest.raises(ValueError, match="'cpu' or 'sim'"):
        headrace.torch.register_device("gpu")
    with pytest.raises(RuntimeError, match="there is no headrace:2"):
        torch.ones(1, device="headrace:2")


@quick
def test_the_host_waits_only_for_a_value():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten())
    model.to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    pinned = torch.randn(2, 1, 5, 5).pin_memory()
    with held():
        loss = model(pinned.to(DEVICE, non_blocking=True)).logsumexp(1).mean()
        loss.backward()
        optimizer.step()
        late, event = loss.detach().to("cpu", non_blocking=True), torch.Event()
        event.record()
        assert late.is_pinned()
        assert not event.query()
        assert not torch.accelerator.current_stream().query()
    event.synchronize()
    assert late.item() == loss.item()


@quick
def test_a_late_copy_keeps_the_values_and_the_memory_that_it_was_given():
    pageable, pinned = torch.full((1000,), 1.0), torch.full((1000,), 2.0, pin_memory=True)
    with held():
        first, second = (each.to(DEVICE, non_blocking=True) for each in (pageable, pinned))
        pageable.zero_()
        del pinned
        torch.zeros(1000, pin_memory=True)
    assert (first.sum().item(), second.sum().item()) == (1000, 2000)


@quick
def test_streams_run_apart_and_events_order_them():
    side, (start, end) = torch.Stream(), (torch.Event(enable_timing=True) for _ in range(2))
    with held():
        start.record()
        x = ones(4) * 3
        end.record()
        with side:
            assert ones(4).sum().item() == 4
            side.wait_event(end)
            y = x + 1
        assert not side.query()
    side.synchronize()
    assert y.tolist() == [4] * 4
    assert start.elapsed_time(end) >= 0


@quick
def test_devices_have_their_own_memory_and_do_not_mix():
    before = [torch.accelerator.memory_allocated(i) for i in range(2)]
    with torch.headrace.device(1):
        x = torch.arange(1024.0, device=DEVICE).view(32, 32)
    assert x.device == torch.device("headrace:1")
    assert [torch.accelerator.memory_allocated(i) - before[i] for i in range(2)] == [0, 4096]
    assert_same(x.t().to("headrace:0", torch.float64).cpu(), x.cpu().t().double())
    for other in ones(32, 32), torch.ones(32, 32):
        with pytest.raises(RuntimeError, match="same device"):
            x @ other


@quick
def test_memory_is_the_pools_and_has_its_limit():
    pool = hr.Device(BACKING).pool
    torch.accelerator.empty_cache()
    torch.accelerator.reset_peak_memory_stats()
    before = torch.accelerator.memory_allocated()
    ones(1 << 20)
    assert torch.accelerator.max_memory_allocated() == before + (4 << 20)
    assert torch.accelerator.memory_allocated() == before
    pool.limit = torch.accelerator.memory_reserved() + (8 << 20)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            ones(64 << 20)
    finally:
        pool.limit = None
    assert ones(3).sum().item() == 3


@quick
def test_generators_draw_what_the_cpus_do_on_any_stream():
    def draw(device, side):
        torch.manual_seed(3)
        first = torch.randn(50, device=device)
        with side:
            second = nn.functional.dropout(torch.ones(50, device=device))
        own = torch.Generator(device).manual_seed(4)
        state = own.get_state()
        third = torch.randperm(9, generator=own, device=device)
        own.set_state(state)
        return first, second, third, torch.randperm(9, generator=own, device=device)

    expected = draw("cpu", contextlib.nullcontext())
    assert_same([each.cpu() for each in draw(DEVICE, torch.Stream())], list(expected))
    with pytest.raises(RuntimeError, match="device type for generator"):
        torch.randn(1, device=DEVICE, generator=torch.Generator())


@quick
def test_autocast_follows_cudas_lists_and_a_scaler_works():
    model = mlp(nn.LayerNorm(16)).to(DEVICE)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(DEVICE)
    before = model[0].weight.clone()
    with torch.autocast(DEVICE, torch.bfloat16):
        y = model(ones(2, 8))
        assert (y.dtype, y.softmax(1).dtype, y.exp().dtype) == (
            torch.bfloat16,
            *[torch.float32] * 2,
        )
        assert torch.addcmul(y, y, ones(4)).dtype == torch.float32
    scaler.scale(y.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert model[0].weight.grad.dtype == torch.float32
    assert not torch.equal(model[0].weight, before)


@quick
def test_tied_weights_stay_tied_through_moving_saving_and_loading():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    model[1].weight = weight = model[0].weight
    expected = weight.detach().clone()
    model.to("headrace:1")
    assert model[0].weight is model[1].weight is weight
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    for place, device in (None, "headrace:1"), ("cpu", "cpu"), (DEVICE, "headrace:0"):
        file.seek(0)
        loaded = torch.load(file, map_location=place)
        assert loaded["0.weight"].device == torch.device(device)
        assert loaded["0.weight"].data_ptr() == loaded["1.weight"].data_ptr()
        assert_same(loaded["1.weight"].cpu(), expected)
    assert_same(copy.deepcopy(model)[0].weight.cpu(), expected)
    assert model.cpu()[1].weight is weight


@quick
def test_outs_and_storages_are_resized():
    x, out = torch.arange(4.0, device=DEVICE), ones(0)
    assert torch.add(x, 1, out=out).tolist() == [1, 2, 3, 4]
    assert torch.nonzero(x, out=ones(0).long()).tolist() == [[1], [2], [3]]
    assert x.resize_(2000)[:4].tolist() == [0, 1, 2, 3]
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="larger than its storage"):
        x + 1


@quick
def test_calls_of_one_shape_keep_their_own_numbers_offsets_and_aliases():
    def compute(x):
        for i in range(6):
            x[i].mul_(i + 0.5).add_(x[7], alpha=i / 3).add_(torch.tensor(i)).sub_(x[i % 2].clone())
            x[i].add_(x[i]).clamp_(max=40.0 + i)
        return x.cpu()

    x = torch.arange(32.0).view(8, 4)
    with held():
        there = x.to(DEVICE, non_blocking=True) * 2 * 0.5
    assert_same(compute(there), compute(x))
    with pytest.raises(RuntimeError, match="single memory location"):
        there[1:].add_(there[:-1]).cpu()


@quick
def test_a_librarys_operator_runs_its_cpu_kernel():
    assert torch.ops.cases.twice(ones(2)).tolist() == [2, 2]


@quick
def test_an_error_comes_at_the_next_wait_and_spoils_nothing_else():
    with pytest.raises(RuntimeError, match="must match"):
        ones(2) + ones(3)
    weight, index = ones(3), torch.tensor([0, 1, 7], device=DEVICE)
    weight -= ones(3).index_select(0, index) * 2
    other = ones(3) + 1
    with pytest.raises((IndexError, RuntimeError), match="index_select, which was queued earlier"):
        torch.accelerator.synchronize()
    assert (weight.tolist(), other.tolist()) == ([1] * 3, [2] * 3)


@quick
def test_a_query_that_finds_work_done_raises_its_error():
    ones(3).index_select(0, torch.tensor([7], device=DEVICE))
    done = torch.accelerator.current_stream().record_event()
    with pytest.raises((IndexError, RuntimeError), match="queued earlier"):
        any(done.query() for _ in itertools.count())
    assert done.query()


@quick
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_recomputes_the_same_dropout(is_reentrant):
    x = ones(256).requires_grad_()
    y = checkpoint(nn.Dropout(), x, use_reentrant=is_reentrant)
    y.sum().backward()
    assert x.grad.equal(y)


@quick
def test_a_copy_of_a_generator_draws_the_same():
    first = torch.Generator(DEVICE).manual_seed(3)
    torch.rand(4, device=DEVICE, generator=first)
    both = first, copy.deepcopy(first)
    assert torch.equal(*(torch.rand(4, device=DEVICE, generator=each) for each in both))


# ---- The checker ----


@quick
def test_a_report_names_the_lines_that_called_pytorch():
    layer, side, lines = nn.Linear(4, 4).to(DEVICE), torch.Stream(), []

    def program():
        layer(ones(4)).sum().backward(), lines.append(line())
        with side:
            torch.optim.SGD([layer.weight]).step(), lines.append(line())

    said = "".join(map(str, reports_of(program)))
    assert all(f"device_cases.py:{each} " in said for each in lines)


@quick
@pytest.mark.parametrize("waits", [False, True])
def test_a_missing_wait_is_reported_with_both_lines(waits):
    side, lines = torch.Stream(), []

    def program():
        x = ones(64), lines.append(line())
        if waits:
            side.wait_stream(torch.accelerator.current_stream())
        with side:
            x[0].neg(), lines.append(line())

    reports = reports_of(program)
    assert [each.kind for each in reports] == ["race"] * (not waits)
    for report in reports:
        assert f"device_cases.py:{lines[1]} " in str(report)
        assert f"device_cases.py:{ones.__code__.co_firstlineno + 1} " in str(report)


@quick
@pytest.mark.parametrize("remedy", ["none", "record_stream", "wait_stream", "record another"])
def test_a_missing_record_stream_is_reported_if_cuda_would_reuse_the_block(remedy):
    main, side, lines = torch.accelerator.current_stream(), torch.Stream(), []

    def program():
        x = ones(64)
        side.wait_stream(main)
        with side:
            x.neg(), lines.append(line())
        if remedy.startswith("record"):
            x.record_stream(side if remedy == "record_stream" else torch.Stream())
        del x
        if remedy == "wait_stream":
            main.wait_stream(side)
        torch.zeros(64, device=DEVICE), lines.append(line())

    reports = reports_of(program)
    assert len(reports) == (remedy in ("none", "record another"))
    for report in reports:
        assert "record_stream" in str(report)
        assert all(f"device_cases.py:{each} " in str(report) for each in lines)


@quick
@pytest.mark.parametrize("rows", [4, 5000])
@pytest.mark.parametrize(("start", "races"), [(4, 0), (3, 1)])
def test_columns_race_only_if_they_overlap(rows, start, races):
    x, side = ones(rows, 8), torch.Stream()

    def program():
        x[:, :4].add_(1)
        with side:
            x[:, start:].add_(2)

    assert len(reports_of(program)) == races
    assert x.sum().item() == rows * (8 + 4 + 2 * (8 - start))


@quick
def test_a_training_step_on_a_side_stream_is_clean():
    model = mlp(nn.Dropout()).to(DEVICE)
    step, side = training_step(model, torch.optim.AdamW(model.parameters())), torch.Stream()

    def program():
        for x, y in batches(3):
            with side:
                x, y = (each.pin_memory().to(DEVICE, non_blocking=True) for each in (x, y))
            torch.accelerator.current_stream().wait_stream(side)
            for each in x, y:
                each.record_stream(torch.accelerator.current_stream())
            step(x, y)

    assert reports_of(program) == []


# ---- Models ----


def losses(make, make_inputs, device, dtype=torch.float32, wrap=lambda step: step):
    torch.manual_seed(0)
    model = make().to(device, dtype).train()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    all_inputs = [make_inputs(dtype) for _ in range(4)]

    @wrap
    def step(**inputs):
        output = model(**inputs)
        loss = (output if torch.is_tensor(output) else output[0]).float().sin().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    torch.manual_seed(1)
    return [step(**{name: x.to(device) for name, x in each.items()}) for each in all_inputs], step


GRU = (lambda: nn.GRU(8, 16, num_layers=2, dropout=0.1), zoo.one("input", 5, 2, 8))
T5 = (
    zoo.hugging_face("T5Model", "T5Config", vocab_size=99, d_model=32, d_ff=32, num_layers=1),
    zoo.with_decoder(zoo.padded),
)
IN_CI = {**zoo.QUICK, "mixtral": zoo.OTHERS["mixtral"], "gru": GRU}


@pytest.mark.parametrize(
    ("make", "make_inputs"),
    [
        pytest.param(*entry, id=name, marks=quick if name in IN_CI else pytest.mark.real_models)
        for name, entry in {**IN_CI, **zoo.OTHERS, "t5": T5, **zoo.PRETRAINED}.items()
    ],
)
def test_models_train_with_eagers_losses(make, make_inputs):
    expected = losses(make, make_inputs, "cpu")[0]
    assert losses(make, make_inputs, DEVICE)[0] == pytest.approx(expected, rel=1e-4, abs=1e-6)


@quick
def test_models_train_in_bfloat16():
    expected = losses(*zoo.PLAIN["encoder"], "cpu", torch.bfloat16)[0]
    got = losses(*zoo.PLAIN["encoder"], DEVICE, torch.bfloat16)[0]
    assert got == pytest.approx(expected, abs=1e-3)


@quick
@pytest.mark.parametrize("name", ["encoder", "lstm", "bert"])
def test_models_replay_with_the_same_losses(name):
    got, step = losses(*zoo.QUICK[name], DEVICE, wrap=headrace.torch.graphed)
    assert got == pytest.approx(losses(*zoo.QUICK[name], DEVICE)[0], rel=1e-5)
    assert step.stats().replays >= 2, step.stats()


@quick
@pytest.mark.skipif(BACKING != "sim", reason="the CPU has nowhere to offload to")
def test_models_offload_to_meet_a_budget():
    llama = zoo.hugging_face(
        "LlamaForCausalLM", "LlamaConfig", vocab_size=99, **{**zoo.SMALL, "num_hidden_layers": 4}
    )
    entry = llama, lambda dtype: {"input_ids": torch.randint(99, (4, 64))}
    expected, free = losses(*entry, DEVICE, wrap=headrace.torch.graphed)
    budget = free.stats().planned_bytes // 2
    got, step = losses(*entry, DEVICE, wrap=lambda step: headrace.torch.graphed(step, budget))
    assert got == expected
    assert step.stats().replays >= 2
    assert 0 < step.stats().planned_bytes <= budget


@quick
def test_models_operators_agree_on_a_sample_of_opinfo():
    from opinfo_sweep import sweep

    counts, causes = sweep(DEVICE, every=16)
    assert counts["agrees"] > 300
    assert [name for name in causes if "sparse" not in name] == []
