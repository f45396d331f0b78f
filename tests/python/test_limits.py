"""Compute limits, from Python. On sim a launch has one tile for each unit that it occupies."""

import ctypes

import pytest

import headrace

SOURCE = """
#include <headrace/kernel.h>
HR_KERNEL(count_tiles, HR_INOUT(int32_t, tiles)) { tiles[0]++; }
"""


@pytest.fixture
def sim():
    device = headrace.Device("sim")
    yield device
    device.reset_compute_limit()


def numbers(owner):
    return owner.compute_limit.matrix, owner.compute_limit.vector


def test_a_stream_has_its_own_numbers_or_else_those_of_its_device(sim):
    stream = headrace.Stream(sim)
    assert stream.compute_limit == headrace.ComputeLimit(matrix=16, vector=16)
    sim.set_compute_limit(6, 4)
    stream.set_compute_limit(vector=9)
    sim.set_compute_limit(matrix=5, vector=None)
    assert (numbers(sim), numbers(stream)) == ((5, 4), (5, 9))
    stream.reset_compute_limit()
    assert numbers(stream) == (5, 4)


@pytest.mark.parametrize(("matrix", "units"), [(True, 5), (False, 3)])
def test_a_kernel_has_the_limit_of_its_kind(sim, matrix, units):
    stream = headrace.Stream(sim)
    stream.set_compute_limit(5, 3)
    tiles = []
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: tiles.append(1))
    kernel = headrace.Kernel.from_function(function, "", sim, matrix=matrix)
    kernel.launch(100, stream=stream)
    stream.synchronize()
    assert len(tiles) == units
    assert kernel.is_matrix is matrix
    assert headrace.Module(SOURCE, sim).kernel("count_tiles", matrix=matrix).is_matrix is matrix


@pytest.mark.parametrize(
    ("units", "error", "cause"),
    [
        (17, ValueError, "sim:0 has 16"),
        (0, ValueError, "not 0"),
        (-1, ValueError, "not -1"),
        (2**70, ValueError, "compute units"),
        (2.0, TypeError, "float"),
    ],
)
def test_a_bad_number_changes_nothing(sim, units, error, cause):
    stream = headrace.Stream(sim)
    for owner in sim, stream:
        with pytest.raises(error, match=cause):
            owner.set_compute_limit(1, units)
    with pytest.raises(error, match=cause):
        headrace.partition_streams([stream], [units])
    assert numbers(stream) == (16, 16)


def test_shares(sim):
    streams = [headrace.Stream(sim) for _ in range(3)]
    assert headrace.partition_streams(iter(streams)) == [5, 5, 6]
    assert headrace.partition_streams([]) == []
    with pytest.raises(ValueError, match="3 streams, but 2 shares"):
        headrace.partition_streams(streams, [1, 2])
    with pytest.raises(TypeError, match="a Stream"):
        headrace.partition_streams([sim])
    assert numbers(streams[2]) == (6, 6)
