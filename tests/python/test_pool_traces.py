"""Real allocation traces fit in little more than their live bytes, with few driver calls."""

import pytest

from conftest import MIB
from headrace import trace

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


@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_trace_fits_its_tight_limit(name):
    peak_live, _, page_operations = RECORDED[name]
    limit = int(1.01 * peak_live) + 32 * MIB
    result = trace.replay(trace.load(trace.sample(name)), limit=limit)
    assert result.fits
    assert result.peak_live_bytes == peak_live
    assert result.peak_reserved_bytes <= limit
    assert result.page_operations <= 1.25 * page_operations


@pytest.mark.parametrize("name", RECORDED)
def test_with_no_limit_it_reserves_no_more_than_a_growing_range(name):
    source = trace.load(trace.sample(name))
    result = trace.replay(source, columns=True)
    assert result.peak_reserved_bytes <= 1.01 * RECORDED[name][1] + 32 * MIB
    if name in FIXED_SHAPE:
        steps = [i for i, kind in enumerate(source.events.kind) if kind == trace.Kind.STEP]
        assert len(set(result.reserved[steps[-2] : steps[-1]])) == 1
