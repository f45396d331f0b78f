"""Real allocation traces fit in little more than their live bytes, with few driver calls."""

import csv
from pathlib import Path

import pytest

from headrace import trace

OTHERS_DATA = Path(__file__).parents[3] / "shared" / "data"
MIB = 1 << 20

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


def assert_fits_tightly(source, peak_live, page_operations):
    limit = int(1.01 * peak_live) + 32 * MIB
    result = trace.replay(source, limit=limit)
    assert result.fits
    assert result.peak_live_bytes == peak_live
    assert result.peak_reserved_bytes <= limit
    assert result.page_operations <= 1.25 * page_operations


@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_trace_fits_its_tight_limit(name):
    peak_live, _, page_operations = RECORDED[name]
    assert_fits_tightly(trace.load(trace.sample(name)), peak_live, page_operations)


@pytest.mark.parametrize("name", RECORDED)
def test_with_no_limit_it_reserves_no_more_than_a_growing_range(name):
    source = trace.load(trace.sample(name))
    result = trace.replay(source, columns=True)
    assert result.peak_reserved_bytes <= 1.01 * RECORDED[name][1] + 32 * MIB
    if name in FIXED_SHAPE:
        steps = [i for i, kind in enumerate(source.events.kind) if kind == trace.Kind.STEP]
        assert len(set(result.reserved[steps[-2] : steps[-1]])) == 1


def snapshots():
    if not OTHERS_DATA.is_dir():
        reason = "other people's snapshots are not part of the repository"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    rows = csv.DictReader((OTHERS_DATA / "expected.csv").read_text().splitlines())
    return [pytest.param(row, id=row["file"]) for row in rows if row["file"].endswith(".pickle")]


@pytest.mark.parametrize("row", snapshots())
def test_a_pytorch_snapshot_fits_its_tight_limit(row):
    source = trace.load(OTHERS_DATA / row["file"], int(row["device_index"]))
    assert_fits_tightly(source, int(row["peak_live_bytes"]), int(row["page_operations_8mib"]))
