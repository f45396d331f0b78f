"""The npu back end from Python, on the test double of AscendCL. tests/ascend has the rest."""

import ast
import doctest
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import BUILD, ROOT, VENDORS
from test_collectives import mpirun, output_of

HERE = Path(__file__).parent
DOUBLE = {"LD_LIBRARY_PATH": str(BUILD / "ascend_double"), "ASCEND_DOUBLE_MEMORY": str(64 << 30)}


def test_without_cann_the_error_says_what_to_install(in_new_process):
    script = """
        if not hr.device_count("npu"):
            with raises(ValueError, "set_env.sh"):
                hr.set_device("Ascend", 1)
    """
    in_new_process(script)


def test_the_command_lists_it(headrace):
    devices = json.loads(headrace("devices", "--json", **DOUBLE).stdout)["devices"]
    (facts,) = (each for each in devices if each["device"] == "npu:1")
    wanted = {"name": "Ascend910B2", "compute_units": 48, "matrix_units": 24, "padding": 32}
    assert wanted.items() <= facts.items()


def test_mindspores_interface(in_new_process):
    script = """
        ms = hr
        ms.set_device("Ascend", 1)
        assert ms.hal.is_available("Ascend") and not ms.hal.is_initialized("Ascend")
        assert ms.hal.get_device_name(1) == "Ascend910B2"
        assert ms.is_compiled_with_custom_device("npu")
        assert runtime.get_device_limit(1) == {"cube_core_num": 24, "vector_core_num": 48}
        runtime.set_device_limit(1, vector_num=16)
        side = runtime.Stream()
        with runtime.StreamLimitCtx(side, cube_num=8):
            assert runtime.get_stream_limit(side) == {"cube_core_num": 8, "vector_core_num": 16}
            small, large = ms.Buffer(480), ms.Buffer(481)
        assert runtime.get_stream_limit(side) == {"cube_core_num": 24, "vector_core_num": 16}
        assert runtime.memory_allocated() == 512 + 1024
        assert side.device_stream() == side.native_handle

        parts = [ms.Array.from_host([1] * count, dtype="float32") for count in (120, 128)]
        handle = ms.hal.contiguous_tensors_handle.combine_tensor_list_contiguous(parts)
        assert handle.after_padding_sizes == [512, 1024]
    """
    in_new_process(script, **DOUBLE)


def test_it_is_paddles_first_custom_type_beside_opencl(in_new_process):
    script = """
        assert hr.device.get_all_custom_device_type() == ["npu", "opencl"]
        assert hr.device.get_available_custom_device()[0] == "npu:0"
        assert hr.device.device_count() == 2
    """
    in_new_process(script, OCL_ICD_VENDORS="pocl.icd", **DOUBLE)


def test_a_vendors_own_plugin_takes_the_name_unless_a_card_has_been_started(
    in_new_process, build_plugin
):
    plugin = str(build_plugin("npu"))
    script = 'assert hr.Device("Ascend").properties.name == "Simulated accelerator"'
    in_new_process(script, HEADRACE_PLUGIN_PATH=plugin, **DOUBLE)
    script = f"""
        replaced = hr.Device("npu")
        hr.load_plugin("{plugin}")
        assert hr.Buffer(1, device="Ascend").device.properties.name == "Simulated accelerator"
        with raises(RuntimeError, "a plug-in has taken its type"):
            hr.Buffer(1, device=replaced)
    """
    in_new_process(script, **DOUBLE)
    script = f"""
        hr.Buffer(1, device="npu")
        with raises(RuntimeError, "already belongs to a built-in"):
            hr.load_plugin("{plugin}")
    """
    in_new_process(script, **DOUBLE)


def test_collectives_go_over_mpi():
    script = """if True:
        import headrace as hr
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
        hr.set_device("Ascend", rank)
        comm = hr.Communicator()
        x = hr.Array.from_host([rank + 1.0] * 3, dtype="float32")
        fused = hr.Buffer.contiguous([512, 512])
        for each in fused:
            each.fill(rank + 1)
        comm.all_reduce(x)
        comm.all_reduce(fused, dtype="uint8")
        assert comm.transport == "mpi" and x.tolist() == [3, 3, 3]
        assert [each.read() for each in fused] == [bytes([3]) * 512] * 2
    """
    output_of(mpirun(2, sys.executable, "-c", script, **DOUBLE))


@pytest.mark.vendors
def test_our_declarations_are_canns(tmp_path):
    headers = VENDORS / "ascend" / "torch_npu" / "include" / "third_party" / "acl" / "inc"
    options = "-isystem", headers, f"-I{ROOT}/backends/ascend", "-o", tmp_path / "check"
    subprocess.run(["cc", *options, ROOT / "tests" / "ascend" / "check_api.c"], check=True)
    subprocess.run([tmp_path / "check"], check=True)


# ---- MindSpore's own examples, from the package that `make test-peers` installs ----

NOT_RUN = {
    "set_cpu_affinity": "it names CPUs and a file that need not exist",
    "memory_replay": "it names a file that does not exist",
    "use_mem_pool": "it names a library that does not exist",
    "set_deterministic": "it is about operators",
}


def documented_examples(pattern):
    (package,) = ROOT.glob("build/peers/mindspore/lib/*/site-packages/mindspore")
    for path in sorted(package.glob(pattern)):
        for node in ast.walk(ast.parse(path.read_text())):
            text = isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node)
            if examples := doctest.DocTestParser().get_examples(text or ""):
                yield node.name, examples


@pytest.mark.peers
@pytest.mark.parametrize(
    ("pattern", "count"), [("device_manager.py", 2), ("runtime/*.py", 30), ("hal/*.py", 30)]
)
def test_mindspores_documented_examples_run_with_only_the_import_changed(
    run_python, pattern, count
):
    ran = []
    for name, examples in documented_examples(pattern):
        if name in NOT_RUN:
            continue
        # Two of them end in a line that names a variable which they never set.
        examples = [each for each in examples if not each.source.startswith("print(output.")]
        script = "".join(each.source for each in examples)
        needs_more = re.search(r"Tensor\(|\.tensor\(|\.context\.", script)
        module = "mindspore_stand_in" if needs_more else "headrace"
        script = script.replace("import mindspore\n", "import mindspore as mindspore\n")
        script = re.sub(r"(?m)^from mindspore\.hal", "from headrace.hal", script)
        script = re.sub(r"(?m)^(import|from) mindspore\b", rf"\1 {module}", script)
        result = run_python(script, PYTHONPATH=str(HERE), HEADRACE_DEVICE="Ascend", **DOUBLE)
        assert result.returncode == 0, (name, result.stderr)
        if examples[-1].want.startswith("["):
            wanted = "".join(each.want for each in examples)
            assert re.findall(r"\d+", result.stdout) == re.findall(r"\d+", wanted), name
        ran.append(name)
    assert len(ran) >= count, ran
