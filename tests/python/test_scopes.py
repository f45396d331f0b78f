"""`with` blocks: per thread, nested, entered again, and restored on any exit."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr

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
