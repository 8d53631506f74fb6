"""What the kernel shows of the GPUs: the module and the device nodes."""

from __future__ import annotations

import ctypes
import errno
import os
import re

from preflight.facts import Absent, Fact
from preflight.facts.gpu import GpuKernel, KernelLog, Pci
from preflight.probes import CONTAINER, MACHINE, probe
from preflight.probes.loader import Loader
from preflight.probes.node.kernel_log import read_kernel_log
from preflight.probes.nvidia.nvml import LIBRARY
from preflight.probes.root import Root

_PEER_MEMORY = {
    "nv_mem": "/sys/kernel/mm/memory_peers/nv_mem/version",
    "nv_mem_nc": "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
    "nvidia_peermem": "/sys/module/nvidia_peermem/version",
}


@probe("gpu_kernel", CONTAINER, child="GPU devices")
def read_gpu_kernel(root: Root) -> GpuKernel:
    banner = root.text("/proc/driver/nvidia/version").partition("\n")[0]
    version = re.search(r"\s([0-9]{3,}(\.[0-9]+){1,2})(\s|$)", banner)
    names = [name for name in root.names("/dev") if re.fullmatch(r"nvidia([0-9]+|ctl|-uvm)", name)]
    return GpuKernel(
        module_version=version[1] if version else None,
        open_module="Open Kernel Module" in banner,
        nodes={f"/dev/{name}": _access_error(root.path(f"/dev/{name}")) for name in names},
        peer_memory=tuple(name for name, path in _PEER_MEMORY.items() if root.exists(path)),
        imex_channels=bool(root.names("/dev/nvidia-caps-imex-channels")),
        amd=root.exists("/dev/kfd"),
    )


def _access_error(path: str) -> str:
    """Opening a GPU's node starts the GPU, which can take seconds. access(2) also asks the device cgroup."""
    libc = ctypes.CDLL(None, use_errno=True)
    return errno.errorcode[ctypes.get_errno()] if libc.access(os.fsencode(path), os.R_OK | os.W_OK) else ""


@probe("kernel_log", MACHINE, child="GPU devices")
def read_xids(root: Root, gpu_kernel: Fact[GpuKernel], pci: Fact[Pci], loader: Loader) -> Fact[KernelLog]:
    has_driver = isinstance(gpu_kernel, GpuKernel) and bool(gpu_kernel.module_version or gpu_kernel.nodes)
    has_gpu = has_driver or (isinstance(pci, Pci) and pci.gpus) or loader.find(LIBRARY)
    return read_kernel_log(root) if has_gpu else Absent("no NVIDIA GPU")
