"""`with` blocks: per thread and task, nested, entered again, and restored on any exit."""

import asyncio
import contextvars
import ctypes
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr
from headrace import device as paddle
from headrace import runtime

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.fixture(params=[(hr.Stream, "current_stream"), (hr.Pool, "current_pool")], ids=str)
def scope(request, cpu):
    """Two objects of one kind, and a function that gives the current one."""
    kind, attribute = request.param
    return kind(), kind(), lambda: getattr(cpu, attribute)


def test_blocks_nest_and_can_be_entered_again(scope):
    a, b, current = scope
    default = current()
    with a as entered:
        assert current() is entered is a
        with b, a:
            assert current() is a
            with a:
                pass
            assert current() is a
        assert current() is a
    assert current() is default


def test_a_block_restores_what_was_current_and_not_the_default(scope):
    a, b, current = scope
    default = current()
    a.make_current()
    with pytest.raises(KeyError), b:
        raise KeyError
    assert current() is a
    default.make_current()


def test_the_previous_choice_outlives_its_object(scope):
    a, _, current = scope
    default = current()
    type(a)().make_current()
    with a:
        pass
    assert current() not in (a, default)
    default.make_current()


def test_each_thread_has_its_own_blocks(scope):
    a, b, current = scope
    default, both_inside = current(), threading.Barrier(2, timeout=30)

    def visit(outer):
        before = current()
        with outer:
            with a:
                both_inside.wait()
            return before, current()

    with b, ThreadPoolExecutor(2) as threads:
        assert list(threads.map(visit, (a, b))) == [(default, a), (default, b)]
        assert current() is b


def test_generators_may_leave_out_of_order(scope):
    a, b, current = scope
    default = current()

    def inside(block):
        with block:
            yield

    first, second = inside(a), inside(b)
    next(first), next(second)
    first.close()
    assert current() is b
    second.close()
    assert current() is default


@pytest.mark.parametrize("kind", [hr.Device, hr.Stream, hr.Pool])
def test_leaving_a_block_that_was_not_entered(kind):
    with pytest.raises(RuntimeError, match="not entered"):
        kind().__exit__(None, None, None)


@pytest.mark.parametrize("kind", [hr.Device, hr.Stream])
def test_a_block_overrides_the_default_device(cpu, sim, kind):
    hr.set_device(cpu)
    with kind(sim):
        assert hr.Buffer(1).device is hr.get_current_device() is sim
    assert hr.get_current_device() is cpu


@pytest.mark.parametrize("kind", [hr.Device, hr.Stream])
def test_the_device_is_restored_when_its_block_raises(cpu, sim, kind):
    with cpu:
        with pytest.raises(KeyError), kind(sim):
            raise KeyError
        assert hr.get_current_device() is cpu


def test_work_and_buffers_go_to_the_current_stream_and_pool(cpu, hold):
    stream, pool = hr.Stream(), hr.Pool()
    hold(stream)
    with stream, pool:
        assert hr.Buffer(1).pool is pool
        event = hr.Event()
        event.record()
    assert not event.query()
    assert hr.Buffer(1).pool is cpu.pool


# ---- Tasks ----


def interleave(*tasks):
    """Runs `task(pause)` for each, where `await pause()` returns once all have come that far."""

    async def main():
        barrier = asyncio.Barrier(len(tasks))
        return await asyncio.gather(*(task(barrier.wait) for task in tasks))

    return asyncio.run(main())


def visiting(block, current):
    async def visit(pause):
        with block:
            await pause()
            inside = current()
            await pause()
        return inside, current()

    return visit


def test_each_task_has_its_own_blocks(scope):
    a, b, current = scope
    default = current()
    seen = interleave(*(visiting(each, current) for each in (a, b, a, hr.Device())))
    assert seen == [(a, default), (b, default), (a, default), (default, default)]


@pytest.mark.parametrize("kind", [hr.Device, hr.Stream, paddle.device_guard])
def test_each_task_has_its_own_device(sim, cpu, kind):
    seen = interleave(*(visiting(kind(each), hr.get_current_device) for each in (sim, cpu)))
    assert seen == [(sim, sim), (cpu, sim)]


@pytest.mark.parametrize("kind", [runtime.StreamCtx, runtime.StreamLimitCtx, paddle.stream_guard])
def test_each_task_has_its_own_compatible_blocks(cpu, kind):
    a, b = hr.Stream(), hr.Stream()
    seen = interleave(*(visiting(kind(each), runtime.current_stream) for each in (a, b)))
    assert seen == [(a, cpu.default_stream), (b, cpu.default_stream)]


def test_tasks_that_share_a_block_each_leave_their_own_entry(cpu):
    block = runtime.use_mem_pool(pool := hr.Pool())
    captured = hr.capture()

    async def first(pause):
        with hr.Stream() as stream:
            with block, captured:
                await pause()
                await pause()
            await pause()
        return stream.is_capturing, cpu.current_pool

    async def second(pause):
        await pause()
        with hr.Stream() as stream, block, captured:
            await pause()
            await pause()
            return stream.is_capturing, cpu.current_pool

    assert interleave(first, second) == [(False, cpu.pool), (True, pool)]


def test_a_launch_after_an_await_goes_to_the_stream_of_its_task(cpu, kernels):
    async def failing(pause):
        with hr.Stream() as stream:
            await pause()
            kernels["give_up"].launch(1, 0)
            await pause()
        with pytest.raises(hr.ExecutionError, match="told to give up"):
            stream.synchronize()

    async def bystander(pause):
        with hr.Stream() as stream:
            await pause()
            await pause()
        stream.synchronize()

    interleave(failing, bystander)


def test_tasks_and_to_thread_keep_the_blocks_that_they_started_in(scope):
    a, _, current = scope
    default = current()

    async def later():
        return current(), await asyncio.to_thread(current)

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        with a:
            task = asyncio.create_task(later())
        return current(), *await task, await loop.run_in_executor(None, current)

    assert asyncio.run(main()) == (default, a, a, default)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="threads have no context of their own")
def test_a_thread_inherits_other_variables_and_blocks_only_if_given_them(scope):
    a, b, current = scope
    default, other, seen = current(), contextvars.ContextVar("other", default=0), []
    with a:
        b.make_current()
        other.set(1)
        for context in None, contextvars.copy_context():
            thread = threading.Thread(
                target=lambda: seen.append((current(), other.get())), context=context
            )
            thread.start()
            thread.join()
        assert current() is b
    assert seen == [(default, sys.flags.thread_inherit_context), (b, 1)]


def test_make_current_in_a_task_is_that_tasks_alone(scope):
    a, b, current = scope
    default = current()

    def choosing(choice):
        async def choose(pause):
            choice.make_current()
            await pause()
            return current()

        return choose

    assert interleave(choosing(a), choosing(b)) == [a, b]
    assert current() is default


def test_make_current_ends_with_a_block_of_its_own_kind_only(cpu, scope):
    a, b, current = scope
    default = current()
    with a:
        b.make_current()
        with a:
            assert current() is a
        assert current() is b
    assert current() is default
    with cpu:
        b.make_current()
    assert current() is b
    default.make_current()


def test_set_device_in_a_task_is_for_the_whole_process(sim, cpu):
    async def choose():
        with cpu:
            hr.set_device(sim)
            return hr.get_current_device()

    assert (asyncio.run(choose()), hr.get_current_device()) == (cpu, sim)


@pytest.mark.parametrize("closer", [contextvars.copy_context, contextvars.Context])
def test_a_generator_that_another_task_closes_gives_up_its_block(scope, closer):
    a, b, current = scope
    default = current()

    def inside():
        with a:
            b.make_current()
            yield

    next(generator := inside())
    assert current() is b
    closer().run(generator.close)
    assert current() is default


def test_choices_that_cannot_return_are_let_go(scope):
    kind = type(scope[0])

    def chain():
        context, made = contextvars.copy_context(), []

        def step():
            made.append(weakref.ref(chosen := kind()))
            chosen.make_current()
            with kind() as entered:
                made.append(weakref.ref(entered))
                return contextvars.copy_context()

        for _ in range(50):
            context = context.run(step)
        return sum(each() is not None for each in made)

    assert chain() <= 4


def test_c_code_shares_the_choices_of_its_thread(cpu):
    library = ctypes.CDLL(hr.get_library())

    def current_in_c():
        library.hr_current_stream(None, ctypes.byref(found := ctypes.c_void_p()))
        return found.value

    def visit():
        own, other = hr.Stream(), hr.Stream()
        library.hr_set_current_stream(ctypes.c_void_p(own._address))
        with other:
            assert current_in_c() == other._address
            library.hr_set_current_stream(ctypes.c_void_p(own._address))
            with other:
                assert cpu.current_stream is other
        assert (current_in_c(), cpu.current_stream) == (own._address, own)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(visit).result()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_inside_the_blocks_of_its_parent(scope):
    a, _, current = scope
    default = current()
    with a:
        child = os.fork()
        inside = current()
    if child == 0:
        os._exit(0 if (inside, current()) == (a, default) else 1)
    assert os.waitpid(child, 0)[1] == 0
