"""The hardware that a node has, whatever share of it this process may use."""

from __future__ import annotations

from typing import NamedTuple

from preflight.facts import Absent, Fact, Failed
from preflight.facts.gpu import Nvml, Pci
from preflight.facts.node import Runtime
from preflight.facts.rdma import Rdma
from preflight.predict.gpus import NVML_DRIVER_NOT_LOADED, is_lost


class GpuInventory(NamedTuple):
    number: int
    models: tuple[str, ...] = ()
    driver: str | None = None


def gpu_inventory(nvml: Fact[Nvml], pci: Fact[Pci], runtime: Fact[Runtime]) -> Fact[GpuInventory]:
    if isinstance(nvml, Failed):
        return nvml
    if isinstance(nvml, Nvml) and nvml.error not in (0, NVML_DRIVER_NOT_LOADED):
        return Failed(f"NVML does not start (error {nvml.error})")
    gpus = [gpu for gpu in nvml.gpus if not is_lost(gpu)] if isinstance(nvml, Nvml) else []
    count = len(gpus)
    if isinstance(nvml, Absent) or not isinstance(runtime, Runtime) or runtime.contained or runtime.slurm:
        # NVML shows a job or a container only its share, and the bus shows them all.
        if isinstance(pci, Pci):
            count = max(count, sum(device.driver == "nvidia" for device in pci.gpus))
        elif gpus:
            return Failed("the node's GPUs cannot be counted from here, since the PCI bus is hidden")
    driver = None if isinstance(nvml, Absent) else nvml.driver_version
    return GpuInventory(count, tuple(sorted({gpu.name for gpu in gpus if gpu.name})), driver)


def active_ports(rdma: Rdma | None) -> dict[str, float]:
    """Each active port's rate."""
    ports = ((device, port) for device in (rdma.devices if rdma else ()) for port in device.ports)
    return {f"{device.name}:{port.number}": port.gbps or 0 for device, port in ports if port.state == "ACTIVE"}
