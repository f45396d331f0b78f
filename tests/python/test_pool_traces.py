"""Real allocation traces fit in little more than their live bytes, with few driver calls."""

import csv
import importlib.util
from pathlib import Path

import pytest

import headrace as hr

ROOT = Path(__file__).parents[2]
OTHERS_DATA = ROOT.parent / "shared" / "data"
MIB = 1 << 20

spec = importlib.util.spec_from_file_location("traces", ROOT / "bench" / "alloc" / "traces.py")
traces = importlib.util.module_from_spec(spec)
spec.loader.exec_module(traces)

# From an independent simulation: peak live bytes; those that best fit in a growing range reserves;
# and the page operations that it needs under the tight limit, moving only the pages that it must.
RECORDED = {
    "bert_base_infer": (1082729552, 1329594368, 1655),
    "gpt2_medium_train": (18249445384, 18299748352, 2186),
    "llama_1b_finetune": (17284009528, 20851982336, 9602),
    "moe_train": (19113695784, 19795017728, 5056),
    "pythia_1b_generate": (2367047408, 2418016256, 298),
    "resnet50_train": (5856174480, 5903482880, 728),
}
FIXED_SHAPE = ("gpt2_medium_train", "resnet50_train")


@pytest.fixture
def pool():
    device = hr.Device("sim:1")
    device.release()
    device.configure("address_only", "on")
    device.configure("capacity", "64GiB")
    yield hr.Pool(device)
    device.release()
    device.configure("address_only", "off")
    device.configure("capacity", "8GiB")


def replay(pool, events):
    """Returns the pool's count of driver calls at the end of each step."""
    live, calls = {}, []
    for slot, size in events:
        if size == traces.STEP:
            calls.append(pool.memory_stats().driver_calls)
        elif size == traces.FREE:
            del live[slot]
        else:
            live[slot] = hr.Buffer(size, pool=pool)
    return calls


def assert_fits_tightly(pool, events, peak_live, page_operations):
    pool.limit = int(1.01 * peak_live) + 32 * MIB
    replay(pool, events)
    stats = pool.memory_stats()
    assert stats.peak.requested == peak_live
    assert stats.peak.reserved <= pool.limit
    assert stats.page_operations <= 1.25 * page_operations


def read_recorded(name):
    return traces.read(ROOT / "bench" / "data" / "traces" / f"{name}.csv.gz")


@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_trace_fits_its_tight_limit(pool, name):
    peak_live, _, page_operations = RECORDED[name]
    assert_fits_tightly(pool, read_recorded(name), peak_live, page_operations)


@pytest.mark.parametrize("name", RECORDED)
def test_with_no_limit_it_reserves_no_more_than_a_growing_range(pool, name):
    calls = replay(pool, read_recorded(name))
    assert pool.memory_stats().peak.reserved <= 1.01 * RECORDED[name][1] + 32 * MIB
    if name in FIXED_SHAPE:
        assert calls[-1] == calls[-2]


def snapshots():
    if not OTHERS_DATA.is_dir():
        reason = "other people's snapshots are not part of the repository"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    rows = csv.DictReader((OTHERS_DATA / "expected.csv").read_text().splitlines())
    return [pytest.param(row, id=row["file"]) for row in rows if row["file"].endswith(".pickle")]


@pytest.mark.parametrize("row", snapshots())
def test_a_pytorch_snapshot_fits_its_tight_limit(pool, row):
    events = traces.read(OTHERS_DATA / row["file"], int(row["device_index"]))
    assert_fits_tightly(pool, events, int(row["peak_live_bytes"]), int(row["page_operations_8mib"]))
