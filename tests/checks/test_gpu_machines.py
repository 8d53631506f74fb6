"""Machines that people rent and buy, each beside a broken twin."""

import pytest

from preflight.engine.judge import judge
from preflight.engine.snapshots import load_snapshot
from preflight.facts import Failed
from preflight.facts.gpu import Cuda, Exercise, KernelLog, NvlinkFabric, Nvml, Pci, PciDevice, Xid
from preflight.facts.job import Job
from preflight.facts.node import Runtime
from preflight.facts.site import HardwareError, HardwareLog, History, Policy
from preflight.probes.node.kernel_log import read_hardware_log
from preflight.probes.root import Root
from preflight.report.wording import steps
from preflight.text import GIB
from tests.kit import NONE, RULES, gpu, gpus, node, results, shared, tree

FAMILIES = ("gpu", "cuda", "torch", "node")


def problems(snapshot, families=(*FAMILIES, "launch")):
    found = results(snapshot).values()
    return {each.id: each for each in found if each.is_problem and each.id.startswith(families)}


def verdict(found):
    return " ".join(f"{each.status} {id}" for id, each in sorted(found.items()))


def words(found):
    fixes = [step.text for each in found.values() for step in steps(each.fixes, Runtime())]
    return " | ".join([*(f"{each.summary} | {each.observed}" for each in found.values()), *fixes])


def drains(snapshot):
    """What the Slurm commands would drain this machine for."""
    report = judge(snapshot._replace(job=Job(), runtime=Runtime(), history=History()))
    return " ".join(each.id for each in RULES.faults(report))


# By name: the findings, what they must say, what they must not, and what drains. The other machines are quiet.
DESCRIBED = {
    "a100-bridged-pairs-acs-on": ("warn gpu.acs warn gpu.iommu", "setpci", "NVLink", ""),
    "a100-unbridged-acs-on": ("warn gpu.acs warn gpu.iommu", "iommu=pt", "NVLink", ""),
    "bert-previous-boot": ("warn node.kernel_log", "before this boot", "reboot", ""),
    "cc-not-ready": ("fail cuda.start", "nvidia-smi conf-compute -srs 1", "fabric", "cuda.start"),
    "desktop-2x4090": ("warn gpu.memory warn gpu.pcie", "x4", "page cache", ""),
    "gh200-page-cache": ("warn gpu.memory", "page cache", "another process", ""),
    "h100-all-links-dead": ("warn gpu.nvlink", "no active link", "not certain", "gpu.nvlink"),
    "jetson-orin-wrong-torch": ("fail torch.architecture", "sm_87", "not certain", ""),
    "mig-two-slices-r570": ("warn gpu.mig", "share one GPU", "fewer", ""),
    "mps-805": ("fail cuda.start", "MPS", "reboot", ""),
    "recover-imex": ("fail gpu.recovery", "restart nvidia-imex", "gpu-reset", "gpu.recovery"),
    "wsl-nvml-crash": ("warn gpu.driver", "CUDA starts", "Drain", ""),
    "xid149-ignore-row": ("warn gpu.xid", "Xid 149", "--skip", ""),
}


def test_the_described_machines_get_their_answers():
    files = {file.stem: file for file in shared("cases/machines").glob("*.json")}
    assert files.keys() > DESCRIBED.keys()
    for name, file in files.items():
        expected, says, never, drained = DESCRIBED.get(name, ("", "", "|", ""))
        snapshot = load_snapshot(str(file))
        found = problems(snapshot, FAMILIES)
        assert (name, verdict(found), drains(snapshot)) == (name, expected, drained)
        assert says in words(found) and never not in words(found), name


def machine(*listed, ranks=None, job=None, virtual=False, **changes):
    """One node with these GPUs, and a rank stated for each."""
    bus = Pci(tuple(PciDevice(each.address, "nvidia") for each in listed), (), virtual, ())
    job = {"nnodes": 1, "node_rank": 0, "nproc_per_node": str(ranks or len(listed)), **(job or {})}
    torch = {"architectures": ("sm_70", "sm_80", "sm_90", "sm_100", "sm_120")}
    return node(**{**gpus(*listed), "pci": bus, "job": job, "torch": torch, **changes})


def board(count, last=None, **changes):
    """So many GPUs of one kind, of which the last may differ."""
    every = [gpu(n, **{"peers": tuple(set(range(count)) - {n}), **changes}) for n in range(count)]
    return (*every[:-1], every[-1]._replace(**last or {}))


def offering(*listed, error=0):
    return gpus(*listed)["cuda"]._replace(error=error)


def xid(code, address="0000:18:00"):
    return KernelLog((Xid(code, address, 1, 60, "reset" * (code == 149)),))


def logged(kind, line):
    return HardwareLog((HardwareError(kind, line, 1, 60),))


def kind(name, capability, **more):
    return {"name": name, "capability": capability, "fabric": None, **more}


A100 = kind("NVIDIA A100-SXM4-80GB", (8, 0), nvlinks=12)
A100_CARD = kind("NVIDIA A100 80GB PCIe", (8, 0), nvlinks=12)
RTX_3090 = kind("NVIDIA GeForce RTX 3090", (8, 6), nvlinks=0, peers=())
LAPTOP = kind("NVIDIA GeForce RTX 4060 Laptop GPU", (8, 9), nvlinks=None, clock_events=0x25)
ORIN = kind("Orin (nvgpu)", (8, 7), nvlinks=None)
GB10 = kind("NVIDIA GB10", (12, 1), nvlinks=None, memory_total=None, memory_used=None, pcie_width=1)
GB200 = {"name": "NVIDIA GB200", "capability": (10, 0), "fabric": NvlinkFabric(3, 0, True, 1)}
DEAD = {"nvlinks": 0, "peers": ()}
UNLISTED = kind("NVIDIA A100X", (8, 0), **DEAD)
SLICED = gpu(0, mig=True, nvlinks=None)
SLICES = {"cuda": offering(SLICED, SLICED), "ranks": 2}
CRASH = Failed("the probe died", crashed=True)
OLD_DRIVER = {"recovery_action": None}
SCRIPT = {"launcher": "", "nproc_per_node": "auto", "guessed": ("ranks",), "has_command": True}
CPU_TORCH = {"version": "2.9.0+cpu", "cuda": None}
MPS = {"CUDA_MPS_PIPE_DIRECTORY": "/run/mps"}
EXPECTS_8 = Policy()._replace(expect=Policy().expect._replace(gpus=8))
LOST = {"error": 15, "uuid": "", "address": ""}
PLATFORM, SEVERITY = "a fatal platform error", "[Hardware Error]: event severity: fatal"

# By name: the machine, its findings, and what drains it.
MADE = {
    "HGX B200": (machine(*board(8, name="NVIDIA B200", capability=(10, 0))), "", ""),
    "HGX B200, links dead": (
        machine(*board(8, name="NVIDIA B200", capability=(10, 0), **DEAD)),
        "warn gpu.nvlink",
        "gpu.nvlink",
    ),
    "four H200, links dead": (
        machine(*board(4, **kind("NVIDIA H200", (9, 0), **DEAD))),
        "warn gpu.nvlink",
        "gpu.nvlink",
    ),
    "HGX A100, one link dead": (machine(*board(8, {"nvlinks": 11}, **A100)), "warn gpu.nvlink", "gpu.nvlink"),
    "VM with NVSwitches, one GPU's links dead": (
        machine(*board(8, {"nvlinks": 0, "nvlink_ends": None}, **A100, nvlink_ends=("switch",)), virtual=True),
        "warn gpu.nvlink",
        "gpu.nvlink",
    ),
    "VM given two modules and no switch": (machine(*board(2, **A100 | DEAD), virtual=True), "warn gpu.nvlink", ""),
    "VM given one module": (machine(gpu(0, **DEAD, fabric=NvlinkFabric(0, 0, False)), virtual=True), "", ""),
    "HGX A100, one GPU under MIG": (machine(*board(8, {"mig": True, "nvlinks": 0}, **A100), ranks=7), "", ""),
    "two RTX 3090, no bridge": (machine(*board(2, **RTX_3090)), "", ""),
    "two H100 NVL, no bridge": (machine(*board(2, **kind("NVIDIA H100 NVL", (9, 0), **DEAD))), "", ""),
    "two unlisted cards, no bridge": (machine(*board(2, **UNLISTED)), "", ""),
    "two unlisted cards, one module id": (machine(*board(2, **UNLISTED, module_id=1)), "", ""),
    "two unlisted modules, links dead": (
        machine(*board(2, {"module_id": 2}, **UNLISTED, module_id=1)),
        "warn gpu.nvlink",
        "gpu.nvlink",
    ),
    "unlisted modules on NVSwitches, one GPU's links dead": (
        machine(*board(3, DEAD | {"nvlink_ends": None}, name="NVIDIA X1", nvlink_ends=("switch",))),
        "warn gpu.nvlink",
        "gpu.nvlink",
    ),
    "modules by their name alone": (machine(*board(4, **A100 | {"nvlinks": 0})), "warn gpu.nvlink", ""),
    "two vGPUs": (machine(*board(2, **kind("GRID A100D-80C", (8, 0), **DEAD)), virtual=True), "", ""),
    "three cards, one bridge": (machine(*board(3, {"nvlinks": 0}, **A100_CARD)), "", ""),
    "four cards, half a bridge": (machine(*board(4, {"nvlinks": 0}, **A100_CARD)), "warn gpu.nvlink", ""),
    "GB200, Xid 149 over": (machine(*board(4, **GB200), kernel_log=xid(149)), "warn gpu.xid", ""),
    "GB200, Xid 149 and a reset asked": (
        machine(*board(4, **GB200, recovery_action=1), kernel_log=xid(149)),
        "fail gpu.recovery",
        "gpu.recovery",
    ),
    "GB200, an action of the future": (machine(*board(4, **GB200, recovery_action=42)), "warn gpu.recovery", ""),
    "Xid 119, old driver": (machine(*board(2, **OLD_DRIVER), kernel_log=xid(119)), "fail gpu.xid", "gpu.xid"),
    "Xid 48, old driver, reset since": (machine(*board(2, **OLD_DRIVER), kernel_log=xid(48)), "warn gpu.xid", ""),
    "Xid 79, back on the bus": (machine(*board(2), kernel_log=xid(79)), "warn gpu.xid", "gpu.xid"),
    "Xid 79, gone without trace": (machine(*board(2), kernel_log=xid(79, "0000:9b:00")), "warn gpu.xid", "gpu.xid"),
    "Xid 119, a job for CPUs": (
        machine(*board(2, **OLD_DRIVER), kernel_log=xid(119), job={"backend": "gloo"}),
        "warn gpu.xid",
        "gpu.xid",
    ),
    "ECC error, row set aside": (
        machine(gpu(0, uncorrected_ecc=1, remap_pending=True)),
        "warn gpu.ecc warn gpu.memory_repair",
        "gpu.ecc",
    ),
    "ECC error, at large": (machine(gpu(0, uncorrected_ecc=1)), "fail gpu.ecc", "gpu.ecc"),
    "ECC error, a torch for CPUs": (
        machine(gpu(0, uncorrected_ecc=1), torch=CPU_TORCH, python={"guessed": False}),
        "warn gpu.ecc warn torch.build",
        None,
    ),
    "shared node, a script beside a bad GPU": (
        machine(*board(4, {"uncorrected_ecc": 1}), job=SCRIPT),
        "warn gpu.ecc",
        "gpu.ecc",
    ),
    "shared node, one rank beside a lost GPU": (
        machine(*board(2, LOST), ranks=1, cuda=offering(gpu(0))),
        "warn gpu.lost",
        "gpu.lost",
    ),
    "shared node, two ranks beside a lost GPU": (
        machine(*board(3, LOST), ranks=2, cuda=offering(gpu(0), gpu(1))),
        "fail gpu.lost",
        "gpu.lost",
    ),
    "MIG, two slices": (machine(SLICED, **SLICES), "fail gpu.mig", ""),
    "MIG, two slices, NCCL 2.30": (machine(SLICED, **SLICES, nccl_library={"version": (2, 30, 3)}), "warn gpu.mig", ""),
    "MIG, a slice of each GPU": (machine(*board(2, mig=True, nvlinks=None)), "", ""),
    "MIG, a slice for each task": (machine(SLICED, ranks=2, job={"task_per_rank": True}), "warn gpu.mig", ""),
    "MIG, the third slice": (machine(SLICED, env={"CUDA_VISIBLE_DEVICES": "2"}), "", ""),
    "MIG, no such slice": (
        machine(SLICED, env={"CUDA_VISIBLE_DEVICES": "9"}, cuda=offering(error=100)),
        "fail gpu.visible",
        "",
    ),
    "MIG, no instance": (machine(SLICED, cuda=offering(error=100)), "fail gpu.mig", ""),
    "MIG, no fabric manager": (machine(SLICED, cuda=offering(error=802)), "fail cuda.start", "cuda.start"),
    "MPS": (machine(*board(2, compute_mode=3, processes=1), env=MPS), "", ""),
    "MPS, server not ready": (machine(*board(2), env=MPS, cuda=offering(error=807)), "fail cuda.start", ""),
    "WSL, NVML crashes": (machine(gpu(0), nvml=CRASH), "warn gpu.driver", ""),
    "WSL, CUDA crashes too": (machine(gpu(0), nvml=CRASH, cuda=CRASH), "fail gpu.driver", "gpu.driver"),
    "WSL, NVML crashes, wrong torch": (
        machine(gpu(0, capability=(6, 1)), nvml=CRASH),
        "warn gpu.driver fail torch.architecture",
        "",
    ),
    "stale NVML, one rank": (machine(gpu(0), nvml=Nvml("/lib", 18)), "warn gpu.driver", ""),
    "stale NVML, two ranks": (machine(*board(2), nvml=Nvml("/lib", 18)), "fail gpu.driver", "gpu.driver"),
    "upgraded driver, GPUs hidden": (
        machine(gpu(0), nvml=Nvml("/lib", 18), cuda=Cuda("/lib", 803), env={"CUDA_VISIBLE_DEVICES": ""}),
        "warn gpu.driver",
        None,
    ),
    "Orin, JetPack's torch": (machine(gpu(0, **ORIN), torch={"architectures": ("sm_87",)}), "", ""),
    "Orin, CUDA 13.2": (machine(gpu(0, **ORIN), torch={"cuda": "13.2"}), "", ""),
    "Orin without NVML, a server's torch": (machine(gpu(0, **ORIN), nvml=NONE), "fail torch.architecture", ""),
    "GB10": (machine(gpu(0, **GB10)), "", ""),
    "laptop, cold": (machine(gpu(0, **LAPTOP, temperature=41)), "", ""),
    "laptop, hot": (machine(gpu(0, **LAPTOP, temperature=80)), "warn gpu.temperature", ""),
    "gVisor, a share of eight": (machine(*board(2), pci=Failed("no bus"), policy=EXPECTS_8), "", None),
    "two GPUs of eight": (machine(*board(2), policy=EXPECTS_8), "fail gpu.expected", "gpu.expected"),
    "nine cards, too many peers": (
        machine(*board(2), copies=Exercise({"0>1": "cuCtxEnablePeerAccess: TOO_MANY_PEERS (711)"})),
        "",
        "",
    ),
    "crashed last boot": (machine(gpu(0), hardware_log=logged(PLATFORM, SEVERITY)), "warn node.kernel_log", ""),
    "fatal error in this boot": (
        machine(gpu(0), hardware_log=logged(PLATFORM, "{1}" + SEVERITY)),
        "warn node.kernel_log",
        "node.kernel_log",
    ),
}


@pytest.mark.parametrize("name", MADE)
def test_a_machine(name):
    """None stands where the snapshot holds a job's facts, which the Slurm commands would not see."""
    snapshot, expected, drained = MADE[name]
    assert verdict(problems(snapshot)) == expected
    assert drained is None or drains(snapshot) == drained


@pytest.mark.parametrize(
    ("value", "count", "ranks", "seen", "status", "mended"),
    [
        ("0,5", 2, 2, [0], "fail", "0,1"),
        ("1,2", 2, 2, [1], "fail", "0,1"),
        ("2,3,4", 4, 3, [2, 3], "fail", "0,2,3"),
        ("0,,1", 2, 2, [0], "fail", "0,1"),
        ("0 1", 2, 2, [0], "fail", "0,1"),
        ("4-7", 8, 4, [4], "fail", "4,5,6,7"),
        ("[2,3]", 4, 2, [], "fail", "2,3"),
        ("all", 2, 2, [], "fail", "0,1"),
        ("GPU-00000001,GPU-dead", 2, 2, [1], "fail", "GPU-00000000-1111,GPU-00000001-1111"),
        ("0,5", 2, 1, [0], "warn", "0,1"),
        ("0,1,2,3", 2, 2, [0, 1], "warn", "0,1"),
    ],
)
def test_a_wrong_cuda_visible_devices_is_one_finding(value, count, ranks, seen, status, mended):
    every = board(count)
    cuda = offering(*(every[number] for number in seen), error=0 if seen else 100)
    found = problems(machine(*every, ranks=ranks, cuda=cuda, env={"CUDA_VISIBLE_DEVICES": value}))
    assert verdict(found) == f"{status} gpu.visible"
    assert found["gpu.visible"].fixes[0].value == mended


def test_too_few_gpus_are_not_the_fault_of_cuda_visible_devices():
    snapshot = machine(*board(2), ranks=4, env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"})
    assert verdict(problems(snapshot)) == "fail launch.gpus"


def test_gpus_that_are_asked_for_and_hidden_are_found_again():
    snapshot = machine(*board(2), job={"gpus": 2}, cuda=offering(gpu(0)), env={"CUDA_VISIBLE_DEVICES": "0"})
    assert "unset CUDA_VISIBLE_DEVICES" in words(problems(snapshot))


@pytest.mark.parametrize(("ends", "status"), [((1, 0, 3, 2), "skip"), ((2, 3, 0, 1), "warn")])
def test_acs_matters_unless_the_bridge_joins_the_jobs_own_cards(ends, status):
    cards = [gpu(n, **A100_CARD, nvlink_ends=(gpu(end).address,)) for n, end in enumerate(ends)]
    bus = tuple(PciDevice(each.address, "nvidia", ("root", f"port{each.number}")) for each in cards)
    snapshot = machine(*cards, ranks=2, cuda=offering(*cards[:2]), pci=Pci(bus, acs_redirects=("port0",)))
    assert (
        results(snapshot._replace(environment=node({"CUDA_VISIBLE_DEVICES": "0,1"}).environment))["gpu.acs"].status
        == status
    )


@pytest.mark.parametrize(
    ("changes", "is_blamed"), [({"numa_node": 1}, True), ({"numa_node": 1, "processes": 1}, False), ({}, False)]
)
def test_the_page_cache_is_blamed_only_where_it_can_hold_gpu_memory(changes, is_blamed):
    assert ("drop_caches" in words(problems(machine(gpu(0, memory_used=30 * GIB, **changes))))) == is_blamed


@pytest.mark.parametrize(
    ("lines", "times"),
    [
        (["fatal", "AER: device recovery successful"], []),
        (["fatal", "AER: device recovery failed", "fatal", "AER: device recovery successful"], [1]),
        (["down", "nvme nvme0: 32/0/0 default/read/poll queues"], []),
        (
            ["down", "nvme nvme0: Disabling device after reset failure: -19", "nvme1: 8/0/0 default/read/poll queues"],
            [1],
        ),
    ],
)
def test_what_the_kernel_has_mended_is_no_error(tmp_path, lines, times):
    errors = {
        "fatal": "PCIe Bus Error: severity=Uncorrected (Fatal)",
        "down": "nvme nvme0: controller is down; will reset",
    }
    tree(tmp_path, {"dev/kmsg": "".join(f"3,1,5,-;{errors.get(line, line)}\n" for line in lines)})
    assert [error.times for error in read_hardware_log(Root(str(tmp_path))).errors] == times


@pytest.mark.parametrize(
    ("changes", "has_switch"),
    [
        (kind("NVIDIA GH200 480GB", (9, 0), **DEAD), False),
        ({"name": "NVIDIA GH200 144G HBM3e", **DEAD}, False),
        (A100_CARD, False),
        (RTX_3090, False),
        (A100 | DEAD, True),
        ({"name": "NVIDIA X1", "fabric": NvlinkFabric(2, 0, False)}, True),
        (GB200, True),
    ],
)
def test_error_802_is_put_down_to_the_fabric_manager_only_where_there_may_be_a_switch(changes, has_switch):
    found = problems(machine(gpu(0, **changes), cuda=offering(error=802)))
    assert verdict(found) == "fail cuda.start"
    assert ("fabric manager" in words(found), "dmesg" in words(found)) == (has_switch, not has_switch)
