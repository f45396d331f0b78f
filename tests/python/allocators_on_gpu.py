"""Real PyTorch or CuPy on our pool, on a real GPU. Usage: allocators_on_gpu.py torch|cupy

tools/gpu-check.sh runs it. PyTorch's allocator is chosen once, so this is a process of its own.
"""

import gc
import sys

import headrace as hr

MIB = 1 << 20
COUNT = 4 * MIB  # of float32
LONG_SLEEP = 500_000_000  # cycles

pool = hr.Device("gpu:0").pool


def usage():
    pool.verify()
    return pool.memory_stats().current


def fails_with(kind, text, function):
    try:
        function()
    except kind as error:
        return text in str(error)
    return False


def torch_trains(torch):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(8, 1))
    model.cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    x, losses = torch.randn(16, 3, 3, 3, device="cuda"), []
    for _ in range(20):
        optimizer.zero_grad()
        loss = (model(x) - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    assert hr.Buffer.find(x.data_ptr(), "gpu:0").pool is pool


def torch_records_streams(torch):
    side = torch.cuda.Stream()
    torch.ones(4 * COUNT, device="cuda").clone()  # so that nothing is mapped during the sleep
    source, copy = torch.ones(COUNT, device="cuda"), torch.zeros(COUNT, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG_SLEEP)
        copy.copy_(source)
    source.record_stream(side)
    del source
    torch.full((COUNT,), 2.0, device="cuda")
    torch.cuda.synchronize()
    assert copy.eq(1).all()


def torch_replays_graphs(torch):
    x, graph = torch.ones(COUNT, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = (x * 2 + 1) * 3
    torch.cuda.empty_cache()
    later = [torch.full((COUNT,), 7.0, device="cuda") for _ in range(4)]
    x.fill_(2)
    graph.replay()
    assert y.eq(15).all()
    assert all(each.eq(7).all() for each in later)
    held = usage().allocated
    del graph, y
    gc.collect()
    torch.cuda.empty_cache()
    assert usage().allocated <= held - 2 * 4 * COUNT


def torch_runs_out_of_memory(torch):
    torch.cuda.empty_cache()
    pool.limit = usage().reserved + 64 * MIB
    assert fails_with(torch.OutOfMemoryError, "limit", lambda: torch.ones(64 * MIB, device="cuda"))
    assert torch.ones(MIB, device="cuda").sum() == MIB
    pool.limit = None


def cupy_computes_on_many_streams(cupy):
    for step in range(100):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.full(COUNT, step, "int32")
            assert hr.Buffer.find(x.data.ptr, "gpu:0").pool is pool
            assert int((x + 1).max()) == step + 1
    del x
    assert usage().allocated == 0


def cupy_runs_out_of_memory(cupy):
    pool.limit = usage().reserved + 64 * MIB
    too_much = pool.limit + 1
    assert fails_with(cupy.cuda.memory.OutOfMemoryError, "limit", lambda: cupy.empty(too_much, "b"))
    pool.limit = None


if __name__ == "__main__":
    name = sys.argv[1]
    {"torch": hr.allocators.use_for_torch_cuda, "cupy": hr.allocators.use_for_cupy}[name]()
    print(name, sys.modules[name].__version__)
    for check in [each for key, each in list(globals().items()) if key.startswith(f"{name}_")]:
        check(sys.modules[name])
        print("passed:", check.__name__)
