"""The hardware that a node has, whatever share of it this process may use."""

from __future__ import annotations

from typing import NamedTuple

from preflight.facts import Fact, Failed, known
from preflight.facts.gpu import Pci
from preflight.facts.node import Runtime
from preflight.facts.rdma import Rdma
from preflight.facts.snapshot import Snapshot
from preflight.predict.gpu_model import NOT_LOADED, GpuDriver, NodeGpus
from preflight.predict.gpu_sources import driver_of, gpus_of


class GpuInventory(NamedTuple):
    number: int
    models: tuple[str, ...] = ()
    driver: str | None = None


def gpu_inventory(
    gpu_driver: Fact[GpuDriver], node_gpus: NodeGpus, pci: Fact[Pci], runtime: Fact[Runtime]
) -> Fact[GpuInventory]:
    if isinstance(gpu_driver, Failed):
        return gpu_driver
    driver = known(gpu_driver)
    if driver and driver.fault not in ("", NOT_LOADED):
        return Failed(driver.complaint)
    gpus = [gpu for gpu in node_gpus if not gpu.is_lost]
    count = len(gpus)
    if not driver or not isinstance(runtime, Runtime) or runtime.contained or runtime.slurm:
        # The driver shows a job or a container only its share, and the bus shows them all.
        if isinstance(pci, Pci):
            count = max(count, sum(device.driver == "nvidia" for device in pci.gpus))
        elif gpus:
            return Failed("the node's GPUs cannot be counted from here, since the PCI bus is hidden")
    return GpuInventory(count, tuple(sorted({gpu.name for gpu in gpus if gpu.name})), driver and driver.version)


def inventory_of(snapshot: Snapshot) -> Fact[GpuInventory]:
    return gpu_inventory(driver_of(snapshot), gpus_of(snapshot), snapshot.pci, snapshot.runtime)


def active_ports(rdma: Rdma | None) -> dict[str, float]:
    """Each active port's rate."""
    ports = ((device, port) for device in (rdma.devices if rdma else ()) for port in device.ports)
    return {f"{device.name}:{port.number}": port.gbps or 0 for device, port in ports if port.state == "ACTIVE"}
