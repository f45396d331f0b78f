"""Affinity plans, on made-up and real machines, and the command that shows and applies them."""

import itertools
import json
import os
import re
import sys
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conftest import OTHERS_DATA
from headrace import affinity

REAL_MACHINES = OTHERS_DATA / "topologies"
TESLA, RADEON, ASPEED, ES1000 = (
    "0302 [10de:1db8]",
    "0300 [1002:66a1]",
    "0300 [1a03:2000]",
    "0300 [1002:515e]",
)
ASCEND = "1200 [19e5:d802]"
HERE = sorted(os.sched_getaffinity(0))
needs_two_cores = pytest.mark.skipif(
    affinity.plan().shares[0].cores < 2, reason="it needs two cores"
)
pytestmark = pytest.mark.usefixtures("no_launcher")


# ---- Machines ----


def write_machine(path, packages, allowed=None):
    """Each package is a list of nodes, (cores, [PCI ids]). Core c has the CPUs 2c and 2c + 1."""
    cores, nodes, buses = itertools.count(), itertools.count(), itertools.count(1)

    def mask(members):
        bits = sum(1 << member for member in members)
        return ",".join(f"0x{bits >> shift & 0xFFFFFFFF:08x}" for shift in range(224, -1, -32))

    def add(parent, kind, cpus, node_set, **more):
        sets = {"cpuset": mask(cpus), "nodeset": mask(node_set)}
        sets |= {f"complete_{name}": value for name, value in sets.items()}
        return ET.SubElement(
            parent, "object", type=kind, **sets, **{k: str(v) for k, v in more.items()}
        )

    numbered = [
        [(next(nodes), [next(cores) for _ in range(count)], chips) for count, chips in package]
        for package in packages
    ]

    def cpus_of(some):
        return [2 * core + half for _, own, _ in some for core in own for half in (0, 1)]

    root = ET.Element("topology", version="2.0")
    every = [node for package in numbered for node in package]
    sets = {
        "allowed_cpuset": mask(allowed or cpus_of(every)),
        "allowed_nodeset": mask(range(len(every))),
    }
    machine = add(root, "Machine", cpus_of(every), range(len(every)), os_index=0, **sets)
    for index, package in enumerate(numbered):
        socket = add(machine, "Package", cpus_of(package), [n[0] for n in package], os_index=index)
        for node in package:
            number, own, chips = node
            group = add(socket, "Group", cpus_of([node]), [number])
            add(group, "NUMANode", cpus_of([node]), [number], os_index=number, local_memory=1 << 30)
            for core in own:
                parent = add(group, "Core", [2 * core, 2 * core + 1], [number], os_index=core)
                for cpu in (2 * core, 2 * core + 1):
                    add(parent, "PU", [cpu], [number], os_index=cpu)
            for chip in chips:
                bus = next(buses)
                where = {"pci_busid": f"0000:{bus:02x}:00.0", "pci_type": f"{chip} [0000:0000] 00"}
                pci = ET.SubElement(group, "object", type="PCIDev", **where)
                driver = ET.SubElement(pci, "object", type="OSDev", name="card", osdev_type="1")
                maker, uuid = (
                    ("AMD", f"{bus}abc") if chip == RADEON else ("NVIDIA", f"GPU-{bus}abc-def")
                )
                ET.SubElement(driver, "info", name=f"{maker}UUID", value=uuid)
    path.write_text(ET.tostring(root, encoding="unicode"))
    return path


@pytest.fixture
def machine(tmp_path):
    return lambda *packages, **more: write_machine(tmp_path / "machine.xml", packages, **more)


class Facts(NamedTuple):
    cores: list[set[int]]  # their allowed CPUs
    near_gpu: list[set[int]]  # the allowed CPUs near each compute GPU, in PCI order


def members(text):
    bits = int("".join(word.removeprefix("0x").zfill(8) for word in text.split(",")), 16)
    return {bit for bit in range(bits.bit_length()) if bits >> bit & 1}


def read_facts(path):
    """Reads an hwloc XML file with no help from hwloc, or from the code under test."""
    root = ET.parse(path).getroot().find("object")
    parents = {child: parent for parent in root.iter() for child in parent}
    allowed = members(root.get("allowed_cpuset")) & members(root.get("cpuset"))
    cores = [members(core.get("cpuset")) & allowed for core in root.iterfind(".//*[@type='Core']")]
    chips = {pci: pci.get("pci_type") for pci in root.iterfind(".//*[@type='PCIDev']")}
    wanted = "0302" if any(kind.startswith("0302") for kind in chips.values()) else RADEON[:10]
    near = {}
    for pci, kind in chips.items():
        if kind.startswith(wanted) and not kind.startswith(ES1000):
            host = pci
            while "cpuset" not in host.attrib:
                host = parents[host]
            near[pci.get("pci_busid")] = members(host.get("cpuset")) & allowed
    return Facts([core for core in cores if core], [near[address] for address in sorted(near)])


def assert_sound(path, ranks):
    facts = read_facts(path)
    if ranks > len(facts.cores):
        with pytest.raises(
            RuntimeError, match=f"{ranks} ranks need .* only {len(facts.cores)} core"
        ):
            affinity.plan(ranks, topology=path)
        return
    shares = affinity.plan(ranks, topology=path).shares
    owned = [[core for core in facts.cores if core & set(share.cpus)] for share in shares]
    assert [share.rank for share in shares] == list(range(ranks))
    assert all(
        own and set().union(*own) == set(s.cpus) for own, s in zip(owned, shares, strict=True)
    )
    assert sum(len(share.cpus) for share in shares) == len({c for s in shares for c in s.cpus})

    everything = set().union(*facts.cores)
    near = [
        facts.near_gpu[s.rank % len(facts.near_gpu)] if facts.near_gpu else everything
        for s in shares
    ]
    for place in near:
        neighbours = [share for share in shares if near[share.rank] == place]
        local = [share for share in neighbours if set(share.cpus) <= place]
        assert [share for share in neighbours if share.is_local] == local
        assert len(local) == min(len(neighbours), sum(core <= place for core in facts.cores))
        assert place <= {cpu for share in shares for cpu in share.cpus}
        sizes = [share.cores for share in shares if set(share.cpus) <= place]
        assert max(sizes, default=0) - min(sizes, default=0) <= 1


@pytest.mark.skipif(
    not REAL_MACHINES.is_dir(), reason="other people's files are not in the repository"
)
def test_real_machines_with_up_to_sixteen_ranks():
    paths = sorted(REAL_MACHINES.glob("*.xml"))
    assert paths
    for path, ranks in itertools.product(paths, range(1, 17)):
        assert_sound(path, ranks)


chips = st.lists(st.sampled_from([TESLA, RADEON, ASPEED, ES1000]), max_size=3)
packages = st.lists(
    st.lists(st.tuples(st.integers(1, 5), chips), min_size=1, max_size=3), min_size=1, max_size=3
)


@settings(
    max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(packages, st.integers(1, 16), st.sets(st.integers(1, 60)))
def test_made_up_machines(machine, packages, ranks, withheld):
    count = 2 * sum(cores for package in packages for cores, _ in package)
    assert_sound(machine(*packages, allowed=set(range(count)) - withheld), ranks)


# ---- This machine, as Linux gives it ----


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def write_sysfs(path):
    """Writes what Linux would say of the machine in an hwloc XML file, and gives its root."""
    top = ET.parse(path).getroot().find("object")
    parents = {child: parent for parent in top.iter() for child in parent}

    def cpus(element, name="cpuset"):
        while name not in element.attrib:
            element = parents[element]
        return affinity.format_cpus(members(element.get(name)))

    def each(kind):
        return top.iterfind(f".//*[@type='{kind}']")

    system = "sys/devices/system"
    nodes = {int(node.get("os_index")): cpus(node) for node in each("NUMANode")}
    files = {f"{system}/node/node{number}/cpulist": near for number, near in nodes.items()}
    files[f"{system}/node/online"] = affinity.format_cpus(nodes)
    files[f"{system}/cpu/online"] = cpus(top)
    files["proc/self/cgroup"] = "0::/job"
    files["sys/fs/cgroup/job/cpuset.cpus.effective"] = cpus(top, "allowed_cpuset")
    for kind, name in [
        ("L3Cache", "cache/index3/shared_cpu_list"),
        ("Core", "topology/thread_siblings_list"),
    ]:
        for part in each(kind):
            for cpu in members(part.get("cpuset")):
                files[f"{system}/cpu/cpu{cpu}/{name}"] = cpus(part)
    for package in each("Package"):
        for cpu in members(package.get("cpuset")):
            files[f"{system}/cpu/cpu{cpu}/topology/physical_package_id"] = package.get("os_index")
    for pci in each("PCIDev"):
        address = pci.get("pci_busid")
        folder = f"sys/bus/pci/devices/{address}"
        kind, vendor, model = re.findall("[0-9a-f]{4}", pci.get("pci_type"))[:3]
        files |= {f"{folder}/class": f"0x{kind}00", f"{folder}/vendor": f"0x{vendor}"}
        files |= {f"{folder}/device": f"0x{model}", f"{folder}/local_cpulist": cpus(pci)}
        for info in pci.iterfind(".//info[@name='NVIDIAUUID']"):
            facts = f"Model: Tesla\nGPU UUID: \t {info.get('value')}\nVideo BIOS: 1"
            files[f"proc/driver/nvidia/gpus/{address}/information"] = facts
        for info in pci.iterfind(".//info[@name='AMDUUID']"):
            files[f"{folder}/unique_id"] = info.get("value")
    return write_files(Path(tempfile.mkdtemp()), files)


@pytest.fixture
def as_this_machine(monkeypatch, tmp_path):
    """Has plans for this machine read a copy of /sys that describes the one in an XML file."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def use(path):
        monkeypatch.setenv("HWLOC_FSROOT", str(root := write_sysfs(path)))
        return root

    return use


# A double of Linux's answer, for a process that may use all of a larger machine.
WIDE_MASK = """
#include <stdlib.h>
#include <string.h>
#include <headrace/affinity.h>
int sched_getaffinity(int process, size_t size, void *mask) {
    memset(mask, 0, size);
    for (char *list = getenv("MASK"); *list;) hr_cpu_set_add(mask, strtol(list, &list, 10));
    return 0;
}
"""


def test_linuxs_files_give_the_plans_that_hwloc_does(
    as_this_machine, build_library, in_new_process, tmp_path
):
    made_up = [[(3, [ASPEED, TESLA]), (2, [])], [(4, [TESLA, TESLA]), (1, [RADEON])]]
    paths = [
        write_machine(tmp_path / "whole.xml", made_up),
        write_machine(tmp_path / "part.xml", made_up, allowed=range(7, 20)),
        *sorted(REAL_MACHINES.glob("*.xml")),
    ]
    cases = [
        (str(path), str(as_this_machine(path)), set().union(*read_facts(path).cores))
        for path in paths
    ]
    script = f"""
        from headrace import affinity
        for path, os.environ["HWLOC_FSROOT"], cpus in {cases}:
            os.environ["MASK"] = " ".join(map(str, cpus))
            for ranks in 1, 2, 3, 4:
                for remote in False, True:
                    ours = affinity.plan(ranks, use_remote=remote)
                    theirs = affinity.plan(ranks, use_remote=remote, topology=path)
                    assert ours.shares == theirs.shares, (path, ours, theirs)
    """
    in_new_process(script, LD_PRELOAD=str(build_library(WIDE_MASK)))


def test_a_machine_that_says_nothing_has_the_inherited_cpus(monkeypatch, tmp_path):
    monkeypatch.setenv("HWLOC_FSROOT", str(tmp_path))
    assert [share.cpus for share in affinity.plan(len(HERE)).shares] == [[cpu] for cpu in HERE]
    monkeypatch.setenv("HWLOC_FSROOT", str(tmp_path / "absent"))
    with pytest.raises(OSError, match="HWLOC_FSROOT"):
        affinity.plan()


# ---- Topology files ----


def test_a_sites_file_stands_for_this_machine(machine, build_library, in_new_process):
    script = """
        from headrace import affinity
        plan = affinity.plan(2)
        assert [share.cpus for share in plan.shares] == [[4, 5], [6]], plan
        os.environ["HWLOC_XMLFILE"] += ".absent"
        plan = affinity.plan(1)
        assert "HWLOC_XMLFILE is not used" in plan.notes[0] and ".absent" in plan.notes[0]
        assert plan.own.cpus == list(range(7))
    """
    variables = {"LD_PRELOAD": str(build_library(WIDE_MASK)), "MASK": "0 1 2 3 4 5 6"}
    path = machine([(2, [])], [(2, [TESLA])])
    in_new_process(script, HWLOC_XMLFILE=str(path), HWLOC_FSROOT=str(path.parent), **variables)


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\r\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")]
)
def test_a_file_that_has_been_through_windows_gives_the_same_plan(machine, encoding, end):
    path = machine([(2, [])], [(2, [TESLA])])
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        *path.read_text().replace("><", ">\n<").split("\n"),
    ]
    path.write_text(end.join(lines), encoding)
    assert cpus_of(2, topology=path) == ["4-5", "6-7"]


def test_a_version_or_an_encoding_that_cannot_be_read_is_named(machine):
    path = machine([(2, [])])
    text = path.read_text()
    path.write_text(text.replace('version="2.0"', 'version="9.1"'))
    with pytest.raises(ValueError, match=r"version 9\.1 of hwloc's format"):
        affinity.plan(topology=path)
    path.write_text(text, "utf-16")
    with pytest.raises(ValueError, match="UTF-16"):
        affinity.plan(topology=path)


# ---- Devices ----


def cpus_of(*args, **options):
    return [affinity.format_cpus(share.cpus) for share in affinity.plan(*args, **options).shares]


def test_remote_cores_are_used_only_in_need_or_on_request(machine):
    path = machine([(4, [])], [(2, [TESLA]), (2, [])])
    assert cpus_of(2, topology=path) == ["8-9", "10-11"]
    assert cpus_of(3, topology=path) == ["8-9", "10-11", "12-15"]  # its own package, though smaller
    assert cpus_of(2, topology=path, use_remote=True) == ["0-3,8-9,12-13", "4-7,10-11,14-15"]
    assert "device of rank 2." in affinity.plan(3, topology=path).notes[0]


def test_devices_can_be_named_or_done_without(machine):
    path = machine([(2, [ASPEED, TESLA])], [(2, ["0200 [15b3:1017]"])])
    assert cpus_of(topology=path) == ["0-3"]
    assert cpus_of(topology=path, devices=[]) == ["0-7"]
    assert cpus_of(topology=path, devices=["0000:03:00.0"]) == ["4-7"]
    plan = affinity.plan(2, topology=path, devices=["0000:ff:00.0", "0000:02:00.0"])
    assert [share.cpus for share in plan.shares] == [[4, 5, 6, 7], [0, 1, 2, 3]]
    assert "0000:ff:00.0" in plan.notes[0]


@pytest.mark.parametrize(
    ("visible", "buses"),
    [("2,0", [3, 1]), ("1", [2, 2]), (" 2 , 1", [3, 2]), ("GPU-3a,GPU-2abc-def", [3, 2]),
     ("2,7,0", [3, 3]), ("", [None, None]), ("-1", [None, None])],
)  # fmt: skip
def test_cuda_visible_devices_is_honoured(machine, monkeypatch, visible, buses):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    plan = affinity.plan(2, topology=machine([(2, [TESLA, TESLA])], [(2, [TESLA])]))
    assert [s.device for s in plan.shares] == [bus and f"0000:{bus:02x}:00.0" for bus in buses]


def buses_of(*args, **options):
    return [s.device and int(s.device[5:7], 16) for s in affinity.plan(*args, **options).shares]


@pytest.mark.parametrize(
    ("chip", "variables", "buses"),
    [
        (RADEON, "ROCR=2,0", [3, 1]),
        (RADEON, "ROCR=GPU-2abc", [2, 2]),
        (RADEON, "HIP=1 CUDA=0", [2, 2]),
        (RADEON, "CUDA=2", [3, 3]),
        (RADEON, "ROCR=2,1 HIP=1,0", [2, 3]),
        (RADEON, "ROCR=2,1 CUDA=0", [3, 3]),
        (ASCEND, "ASCEND_RT=2,1 CUDA=0", [2, 3]),
        (TESLA, "ROCR=2 HIP=2 ASCEND_RT=2", [1, 2]),
    ],
)
def test_each_vendors_variables_select_its_devices(machine, monkeypatch, chip, variables, buses):
    for each in variables.split():
        monkeypatch.setenv(*each.replace("=", "_VISIBLE_DEVICES=").split("="))
    assert buses_of(2, topology=machine([(2, [chip, chip])], [(2, [chip])])) == buses


@pytest.mark.parametrize(("chip", "variable"), [(TESLA, "CUDA"), (RADEON, "ROCR")])
def test_linux_gives_the_uuids(machine, as_this_machine, monkeypatch, chip, variable):
    as_this_machine(machine([(HERE[0] // 2 + 1, [chip, chip])]))
    monkeypatch.setenv(f"{variable}_VISIBLE_DEVICES", "GPU-2abc")
    assert buses_of() == [2]


def test_amds_gpus_are_numbered_as_its_kernel_driver_numbers_them(
    machine, as_this_machine, monkeypatch
):
    root = as_this_machine(machine([(HERE[0] // 2 + 1, [RADEON] * 3)]))
    files = {"dev/dri/renderD131": "", "dev/dri/renderD129": ""}  # the container lacks the second
    for node, bus in enumerate([0, 3, 2, 1]):
        facts = {"simd_count": bus and 440, "location_id": bus << 8, "drm_render_minor": 128 + bus}
        lines = ["cpu_cores_count 0", "simd_count_base 7", *(f"{k} {v}" for k, v in facts.items())]
        files[f"sys/class/kfd/kfd/topology/nodes/{node}/properties"] = "\n".join(lines)
    write_files(root, files)
    assert buses_of() == [3]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    assert buses_of() == [1]


# A double of Ascend's management library, which numbers the devices backwards.
DCMI = """
int dcmi_init(void) { return 0; }
int dcmi_get_card_id_device_id_from_logicid(int *card, int *chip, unsigned id) {
    return *card = 3 - id, *chip = 0, id < 3 ? 0 : -8001;
}
int dcmi_get_device_pcie_info_v2(int card, int chip, unsigned *fields) {
    for (int i = 0; i < 16; i++) fields[i] = i == 5 ? card : 0;
    return 0;
}
"""


def test_ascends_devices_are_numbered_as_its_driver_numbers_them(
    machine, as_this_machine, build_library, in_new_process
):
    driver = build_library(DCMI)
    driver = driver.rename(driver.with_name("libdcmi.so"))
    as_this_machine(machine([(HERE[0] // 2 + 1, [ASCEND] * 3)]))
    script = """
        assert hr.affinity.plan().own.device == "0000:03:00.0"
        os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "2"
        assert hr.affinity.plan().own.device == "0000:01:00.0"
    """
    in_new_process(script, LD_LIBRARY_PATH=str(driver.parent))


# A double of NVIDIA's driver, which has the machine's third GPU and then its first.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static int starter, buses[] = {3, 1}, count = 2;
int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (starter) return starter == getpid() ? 0 : 3;
    if (getenv("CRASH")) abort();
    if (visible) buses[0] = buses[atoi(visible)], count = 1;
    starter = getpid();
    return 0;
}
int cuDeviceGetCount(int *out) { return *out = count, starter == getpid() ? 0 : 3; }
int cuDeviceGet(int *out, int index) { return *out = index, 0; }
int cuDeviceGetPCIBusId(char *out, int size, int device) {
    return snprintf(out, size, "0000:%02X:00.0", buses[device]), 0;
}
"""


@pytest.mark.parametrize("is_started", [False, True])
@pytest.mark.parametrize(
    ("variables", "bus"), [({}, 3), ({"CUDA_VISIBLE_DEVICES": "1"}, 1), ({"CRASH": "1"}, 1)]
)
def test_gpus_are_numbered_as_the_driver_numbers_them(
    machine, as_this_machine, build_library, in_new_process, is_started, variables, bus
):
    driver = build_library(DRIVER)
    driver = driver.rename(driver.with_name("libcuda.so.1"))
    as_this_machine(machine([(HERE[0] // 2 + 1, [TESLA, TESLA])], [(1, [TESLA])]))
    script = f"""
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        driver = ctypes.CDLL("libcuda.so.1")
        if starts := {is_started} and "CRASH" not in os.environ:
            driver.cuInit(0)
        from headrace import affinity
        assert affinity.plan().own.device == "0000:{bus:02x}:00.0"
        assert (driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0) == starts
    """
    in_new_process(script, LD_LIBRARY_PATH=str(driver.parent), **variables)


@pytest.mark.parametrize(
    ("chip", "name"), [(TESLA, "CUDA"), (RADEON, "ROCR"), (ASCEND, "ASCEND_RT")]
)
def test_ranks_that_each_see_their_own_gpu_make_the_same_plan(machine, monkeypatch, chip, name):
    path = machine([(2, [chip])], [(2, [chip])])
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    for rank in range(4):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", str(rank % 2))
        assert cpus_of(topology=path) == ["0-1", "4-5", "2-3", "6-7"]


def test_only_the_cpus_that_are_asked_for_are_divided(machine):
    path = machine([(4, [])])
    assert cpus_of(2, topology=path, cpus="1-4") == ["1-3", "4"]
    with pytest.raises(RuntimeError, match="CPUs 8-9 are not among those allowed, 0-7"):
        affinity.plan(topology=path, cpus=range(10))


# ---- Launchers ----


@pytest.mark.parametrize(
    ("variables", "rank", "count"),
    [
        ("LOCAL_RANK=1 LOCAL_WORLD_SIZE=3 SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=1", 1, 3),
        ("OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=4", 2, 4),
        ("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2", 0, 2),
        ("SLURM_LOCALID=1 SLURM_NTASKS_PER_NODE=2", 1, 2),
        ("LOCAL_RANK=1 SLURM_LOCALID=1 SLURM_NTASKS_PER_NODE=2", 1, 2),
        ("LOCAL_RANK=-1", 0, 1),
        ("LOCAL_RANK=1 LOCAL_SIZE=2", 1, 2),
        ("PADDLE_LOCAL_RANK=2 PADDLE_LOCAL_SIZE=3", 2, 3),
        ("DEVICE_ID=1 RANK_SIZE=2 MS_WORKER_NUM=2", 1, 2),
        ("DEVICE_ID=1", 0, 1),
        ("SLURM_LOCALID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),3,1 SLURM_NODEID=2", 2, 3),
        ("SLURM_LOCALID=3 SLURM_TASKS_PER_NODE=4(x2),3 SLURM_NODEID=1", 3, 4),
        ("SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=4 ENVIRONMENT=BATCH", 0, 1),
    ],
)
def test_the_launchers_variables_give_the_rank(machine, monkeypatch, variables, rank, count):
    for each in variables.split():
        monkeypatch.setenv(*each.split("="))
    plan = affinity.plan(topology=machine([(4, [])]))
    assert (plan.own.rank, len(plan.shares)) == (rank, count)


def test_msruns_ranks_on_one_of_several_machines_are_counted_by_its_devices(machine, monkeypatch):
    for name, value in {"DEVICE_ID": "1", "RANK_SIZE": "16", "MS_WORKER_NUM": "16"}.items():
        monkeypatch.setenv(name, value)
    plan = affinity.plan(topology=machine([(4, [ASCEND])], [(4, [ASCEND])]))
    assert (len(plan.shares), plan.own.numa_nodes) == (2, [1])
    assert "taken to be 2" in plan.notes[0]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("LOCAL_RANK=x", "LOCAL_RANK: 'x'"),
        ("LOCAL_RANK=0", "LOCAL_WORLD_SIZE is not"),
        ("LOCAL_RANK=2 LOCAL_WORLD_SIZE=2", "LOCAL_RANK is 2, but LOCAL_WORLD_SIZE"),
        ("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=0", "MPI_LOCALNRANKS: '0'"),
        ("SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=2(x2) SLURM_NODEID=2", "SLURM_TASKS_PER_NODE"),
        ("SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=2(x", "SLURM_TASKS_PER_NODE"),
    ],
)
def test_a_bad_variable_is_named(machine, monkeypatch, variables, message):
    for each in variables.split():
        monkeypatch.setenv(*each.split("="))
    with pytest.raises(ValueError, match=message):
        affinity.plan(topology=machine([(4, [])]))


# ---- The command ----

SHOW_MASK = [sys.executable, "-c", "import os; print(sorted(os.sched_getaffinity(0)))"]
SECOND_OF_TWO = {"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}


def test_the_command_prints_a_table_or_json(headrace, machine):
    arguments = "affinity", "--topology", machine([(1, [TESLA])], [(2, [])]), "--ranks", "2"
    assert headrace(*arguments).stdout.splitlines()[1:3] == [
        "0     0000:01:00.0  0           1      0-1",
        "1     0000:01:00.0  1 (remote)  2      2-5",
    ]
    last = json.loads(headrace(*arguments, "--json").stdout)["ranks"][-1]
    assert (last["rank"], last["cpus"], last["numa_nodes"]) == (1, [2, 3, 4, 5], [1])


@needs_two_cores
def test_a_command_runs_on_its_ranks_share_and_is_not_split_again(headrace):
    share = affinity.plan(2).shares[1].cpus
    again = [sys.executable, "-m", "headrace", "affinity"]
    result = headrace("affinity", "--", *again, "--ranks", "2", "--", *SHOW_MASK, **SECOND_OF_TWO)
    assert json.loads(result.stdout) == share
    report = json.loads(headrace("affinity", "--", *again, "--json", **SECOND_OF_TWO).stdout)
    assert [(each["rank"], each["cpus"]) for each in report["ranks"]] == [(1, share)]
    assert "already confined" in report["notes"][0]


@needs_two_cores
def test_a_mask_that_the_whole_job_has_is_still_split(run_python):
    launcher = f"""
        import os, subprocess, sys
        os.sched_setaffinity(0, [{HERE[0]}])
        os.environ.update({SECOND_OF_TWO})
        subprocess.run([sys.executable, "-m", "headrace", "affinity"])
    """
    assert "2 ranks need a core each" in run_python(launcher).stderr


@needs_two_cores
def test_a_mask_wider_than_the_launchers_is_split(run_python):
    launcher = f"""
        import os, subprocess, sys
        os.sched_setaffinity(0, [{HERE[0]}])
        os.environ.update({SECOND_OF_TWO})
        command = [sys.executable, "-m", "headrace", "affinity", "--json"]
        subprocess.run(command, preexec_fn=lambda: os.sched_setaffinity(0, {HERE}))
    """
    assert len(json.loads(run_python(launcher).stdout)["ranks"]) == 2


@needs_two_cores
def test_workers_that_were_counted_before_binding_are_limited_to_their_cpus(run_python):
    result = run_python(f"""
        import headrace as hr
        hr.set_device("CPU")
        hr.runtime.set_cpu_affinity(True, ["{HERE[0]}"])
        print(hr.Device("cpu").compute_limit.vector)
    """)
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_only_a_topology_file_needs_hwloc(headrace, build_library, machine, as_this_machine):
    useless = Path(build_library("int nothing;"))
    hidden = {"LD_LIBRARY_PATH": str(useless.rename(useless.with_name("libhwloc.so.15")).parent)}
    as_this_machine(machine([(HERE[0] // 2 + 1, [])], [(1, [TESLA])]))
    (share,) = json.loads(headrace("affinity", "--json", **hidden).stdout)["ranks"]
    assert (share["device"], share["numa_nodes"], share["is_local"]) == ("0000:01:00.0", [0], False)
    assert "libhwloc" in headrace("devices", **hidden).stdout
    assert "libhwloc" in headrace("affinity", "--topology", machine([(1, [])]), **hidden).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--cpus 0-3,x", "'x' at column 5"),
        ("--ranks 0", "0 ranks"),
        ("--ranks 9000", "9000 ranks need a core each"),
        ("--topology absent.xml", "absent.xml"),
        (f"--topology {__file__}", "not a topology"),
        ("-- no-such-program", "no-such-program"),
    ],
)
def test_bad_input_gets_one_line(headrace, arguments, message):
    result = headrace("affinity", *arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
