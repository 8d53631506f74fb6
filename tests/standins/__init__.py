"""Builds stand-ins for NVIDIA's libraries, and feeds them scenarios."""

import subprocess
from pathlib import Path

SOURCES = Path(__file__).parent
LIBRARIES = {"nvml.c": "libnvidia-ml.so.1", "cuda.c": "libcuda.so.1"}
# apart from the others, so that a test can have GPUs without it
NCCL = {"nccl.c": "libnccl.so.2"}


def build(folder, *flags, libraries=LIBRARIES):
    for source, library in libraries.items():
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{library}", *flags, "-o", folder / library, SOURCES / source]
        subprocess.run(command, check=True)
    return folder


def h100(number, **changes):
    """A healthy GPU. A key that is missing or None is a query that it does not support."""
    return {
        "name": "NVIDIA H100 80GB HBM3",
        "uuid": f"GPU-{number:08x}-1111-2222-3333-444444444444",
        "address": f"0000:{0x18 + number:02x}:00.0",
        "major": 9,
        "minor": 0,
        "memory_total": 80 << 30,
        "memory_used": 1 << 20,
        "processes": 0,
        "compute_mode": 0,
        "mig": 0,
        "recovery_action": 0,
        "uncorrected_ecc": 0,
        "corrected_ecc": 7,
        "lifetime_ecc": 5,
        "remapped_rows": 2,
        "remap_pending": 0,
        "remap_failed": 0,
        "clock_events": 1,
        "temperature": 31,
        "slowdown_temperature": 89,
        "pcie_width": 16,
        "nvlinks": 18,
        "fabric_state": 3,
        "p2p_status": 0,
        **changes,
    }


def scenario(libraries, folder, gpus, **machine):
    """The variables that give a process these GPUs."""
    machine = {"count": len(gpus), "driver": "580.95.05", "cuda_version": 13000, **machine}
    lines = [
        f"{number} {key} {value}\n"
        for number, values in enumerate([machine, *gpus], -1)
        for key, value in values.items()
        if value is not None
    ]
    (folder / "scenario").write_text("".join(lines))
    return {"LD_LIBRARY_PATH": str(libraries), "STANDIN_SCENARIO": str(folder / "scenario")}
