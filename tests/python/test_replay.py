"""Replaying traces from Python, and the models against real runs and an independent simulation."""

import csv

import pytest

import headrace as hr
from conftest import MIB, OTHERS_DATA
from headrace import trace
from headrace.trace import Frame
from headrace.trace._source_lines import shortened, source_line

# From an independent simulation, for PyTorch's rules and for a growing range: the bytes reserved
# with no limit, and whether it fits in 1.01 x peak live + 32 MiB.
SIMULATED = {
    "bert_base_infer": [(1986002944, False), (1329594368, False)],
    "gpt2_medium_train": [(18314428416, True), (18299748352, True)],
    "llama_1b_finetune": [(25623003136, False), (20851982336, False)],
    "moe_train": [(20831010816, False), (19795017728, True)],
    "pythia_1b_generate": [(2522873856, False), (2418016256, True)],
    "resnet50_train": [(6928990208, False), (5903482880, True)],
}


@pytest.fixture
def small(tmp_path):
    rows = f"alloc,a,{30 * MIB},0\nalloc,b,100,0\nfree,a,,\nalloc,c,{50 * MIB},0\n"
    (tmp_path / "small.csv").write_text("action,id,size,stream\n" + rows)
    return trace.load(tmp_path / "small.csv")


@pytest.mark.parametrize("name", SIMULATED)
def test_the_models_of_pytorch_agree_with_an_independent_simulation(name):
    source = trace.load(trace.sample(name))
    limit = int(1.01 * source.peak_live_bytes) + 32 * MIB
    assert SIMULATED[name] == [
        (
            trace.replay(source, model).peak_reserved_bytes,
            trace.replay(source, model, limit=limit).fits,
        )
        for model in ("pytorch", "pytorch-expandable")
    ]


def snapshots():
    if not OTHERS_DATA.is_dir():
        reason = "other people's snapshots are not part of the repository"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    rows = csv.DictReader((OTHERS_DATA / "expected.csv").read_text().splitlines())
    return [pytest.param(row, id=row["file"]) for row in rows if row["file"].endswith(".pickle")]


@pytest.mark.parametrize("row", snapshots())
def test_a_real_snapshot_is_predicted_exactly_and_fits_our_pool_tightly(row):
    source = trace.load(OTHERS_DATA / row["file"], int(row["device_index"]))
    result = trace.replay(source, "pytorch", as_recorded=True, columns=True)
    assert result.addresses.tolist() == source.blocks.address.tolist()
    assert result.peak_reserved_bytes == int(row["recorded_peak_reserved_bytes"])

    limit = int(row["tight_limit_bytes"])
    ours, pytorch, expandable = (trace.replay(source, a, limit=limit) for a in trace.ALLOCATORS[:3])
    assert pytorch.fits == int(row["pytorch_model_fits"])
    assert expandable.fits == int(row["growing_range_fits"])
    assert ours.fits
    assert ours.peak_live_bytes == int(row["peak_live_bytes"])
    assert ours.page_operations <= 1.25 * int(row["page_operations_8mib"])


def test_columns_end_at_the_failure(small):
    assert trace.replay(small).addresses is None
    result = trace.replay(small, "pytorch", limit="51MiB", columns=True)
    assert (result.is_model, result.fits, result.failed_event) == (True, False, 3)
    assert result.failure == trace.Failure._of(
        3, 50 * MIB, 100, 412, 0, 2 * MIB - 512, 2 * MIB, 2 * MIB - 512
    )
    assert result.reserved.tolist() == [30 * MIB, 32 * MIB, 32 * MIB, 0]
    assert [address > 0 for address in result.addresses] == [True, True, False]
    least = trace.find_limit(small, "pytorch")
    assert (least.limit, least.is_least) == (52 * MIB, True)


def test_a_limit_of_nothing_is_a_limit(small):
    assert trace.replay(small, limit=0).failed_event == 0


def test_what_progress_raises_ends_the_replay(small):
    with pytest.raises(ZeroDivisionError):
        trace.replay(small, progress=lambda fraction: 1 / fraction)
    fractions = []
    trace.find_limit(small, progress=fractions.append)
    assert len(fractions) > 2
    assert fractions == sorted(fractions)
    assert 0 == fractions[0] < fractions[-1] < 1


def test_bad_arguments_are_refused(small, cpu):
    with pytest.raises(ValueError, match=r"'jax'.*pytorch-expandable"):
        trace.replay(small, "jax")
    with pytest.raises(ValueError, match="-1"):
        trace.replay(small, limit=-1)
    with pytest.raises(TypeError, match="Trace"):
        trace.replay("small.csv")
    with pytest.raises(ValueError, match="real pool"):
        trace.replay(small, "pytorch", pool=hr.Pool(cpu))
    with pytest.raises(ValueError, match="4 events"):
        trace.holdings(small, 5)


def test_short_of_addresses_a_process_replays_the_same(in_new_process):
    in_new_process("""
        import resource
        from headrace import trace
        source = trace.load(trace.sample("resnet50_train"))
        expected = trace.replay(source)
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        assert trace.replay(source) == expected
    """)


def test_a_source_line_is_the_users_own_or_the_autograd_node():
    unwinder = Frame("??", 0, "torch::unwind::unwind()")
    product = Frame("??", 0, "at::native::bmm(at::Tensor const&, c10::Scalar)")
    node = Frame("??", 0, "torch::autograd::generated::BmmBackward0::apply(std::vector<T>&&)")
    thread = Frame("pthread_create.c", 442, "start_thread")
    library = Frame("/usr/lib/python3/site-packages/torch/nn/linear.py", 5, "forward")
    own = Frame("train.py", 7, "step")
    assert source_line([unwinder, product, library, own]) == own
    assert source_line([unwinder, product, library]) == library
    assert str(source_line([unwinder, product, node, thread])) == "BmmBackward0::apply"
    assert str(source_line([unwinder, product, thread])) == "at::native::bmm"
    assert source_line([]) is None


@pytest.mark.parametrize("folder", ["/envs/torch/lib/site-packages/", "C:\\Lib\\site-packages\\"])
def test_a_librarys_model_is_a_source_line_and_its_framework_is_not(folder):
    linear = Frame(folder + "torch" + folder[-1] + "linear.py", 5, "forward")
    hook = Frame(folder + "hooks.py", 6, "new_forward")
    layer = Frame(folder + "llama.py", 7, "Attention.forward")
    own = Frame("train.py", 8, "<module>")
    assert (
        str(shortened(source_line([linear, hook, layer, own]))) == "llama.py:7 in Attention.forward"
    )
    assert source_line([linear, hook, own]) == own


def test_the_recorded_sample_names_no_machines_folders():
    assert not [text for text in trace.load(trace.sample("transformer")).texts if text[:1] == "/"]
