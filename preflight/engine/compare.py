"""How snapshots differ, and which differences matter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from preflight.engine.resolver import Resolver
from preflight.facts import Failed
from preflight.facts.gpu import Cuda
from preflight.facts.network import Network
from preflight.facts.node import Cgroup, HugePages, HugeTouch, Limits, Process, Shm
from preflight.facts.rdma import Rdma
from preflight.facts.snapshot import Snapshot
from preflight.facts.software import NcclLibrary, Torch
from preflight.findings.results import Difference
from preflight.predict.fabric import Fabric, Transport
from preflight.predict.gpu_model import GpuDriver, NodeGpus
from preflight.predict.nccl_settings import Settings
from preflight.predict.nccl_sockets import Sockets
from preflight.predict.ucx import UcxSettings
from preflight.text import GIB, MIB, dotted

Aspects = dict[str, Any]


def _shm(shm: Shm | None) -> Aspects:
    return {"shm.size": shm.size if shm else 0, "shm.writable": bool(shm and not shm.write_error)}


def _huge_pool(hugepages: HugePages) -> Aspects:
    return {"hugepages.pool": hugepages.total * hugepages.page_size}


def _huge_touch(huge_touch: HugeTouch) -> Aspects:
    return {"hugepages.touch": huge_touch.mmap}


def _cgroup(cgroup: Cgroup) -> Aspects:
    quotas = {"hugepages.limit": cgroup.huge_faults, "limits.memory": cgroup.memory, "limits.pids": cgroup.pids}
    return {**{name: quota and quota.limit for name, quota in quotas.items()}, "limits.cpu_quota": cgroup.cpus}


def _limits(limits: Limits) -> Aspects:
    return {f"limits.{name}": limit.soft for name, limit in limits._asdict().items()}


def _process(process: Process) -> Aspects:
    return {"limits.cpus": process.cpus, "limits.ipc_lock": process.ipc_lock}


def _rdma(rdma: Rdma | None) -> Aspects:
    return {"rdma.devices": [device.name for device in rdma.devices] if rdma else []}


def _fabric(fabric: Fabric) -> Aspects:
    usable = [hca for hca in (*fabric.ports, *fabric.efa) if hca.active and not hca.lost]
    return {
        "rdma.usable_ports": [str(hca) for hca in usable],
        "rdma.rates": sorted({hca.port.gbps or 0 for hca in usable}),
    }


def _interfaces(network: Network) -> Aspects:
    return {"net.interfaces": sorted({address.interface for address in network.addresses})}


def _sockets(sockets: Sockets) -> Aspects:
    chosen = sockets.bootstrap
    return {"net.nccl_interface": chosen and chosen.interface, "net.mtu": chosen and chosen.mtu}


def _transport(transport: Transport) -> Aspects:
    return {"nccl.transport": transport.name}


def _gpus(gpu_driver: GpuDriver | None, node_gpus: NodeGpus) -> Aspects:
    models = sorted({gpu.name for gpu in node_gpus})
    return {"gpu.count": len(node_gpus), "gpu.models": models, "gpu.driver": gpu_driver and gpu_driver.version}


def _cuda(cuda: Cuda | None) -> Aspects:
    return {"cuda.version": dotted(cuda.version) if cuda and cuda.version else None}


def _nccl(nccl_library: NcclLibrary | None) -> Aspects:
    return {"nccl.version": nccl_library and dotted(nccl_library.version)}


def _torch(torch: Torch | None) -> Aspects:
    return {"torch.version": torch and torch.version}


def _nccl_settings(settings: Settings) -> Aspects:
    return {f"nccl.{name}": each.value for name, each in settings.items() if name.startswith("NCCL_")}


def _ucx_settings(ucx_settings: UcxSettings) -> Aspects:
    return {f"ucx.{name}": each.value for name, each in ucx_settings.items()}


_SOURCES: tuple[Callable[..., Aspects], ...] = (
    *(_shm, _huge_pool, _huge_touch, _cgroup, _limits, _process, _rdma, _fabric, _interfaces, _sockets),
    *(_transport, _gpus, _cuda, _nccl, _torch, _nccl_settings, _ucx_settings),
)


def _any_below(bound: float) -> Callable[[list[Any]], bool]:
    return lambda values: any(value is not None and value < bound for value in values)


def _counts_differ(values: list[Any]) -> bool:
    return len({len(value) for value in values}) > 1


def _present_ones_differ(values: list[Any]) -> bool:
    # A host need not have what only the image uses.
    return len({str(value) for value in values if value}) > 1


def _never(_: list[Any]) -> bool:
    return False


# Whether a difference matters, where that is not simply so.
_MATTERS: dict[str, Callable[[list[Any]], bool]] = {
    "shm.size": _any_below(GIB),
    "hugepages.pool": _never,
    "hugepages.touch": lambda values: "fault" in values,
    "limits.memory": _any_below(GIB),
    "limits.pids": _any_below(4096),
    "limits.cpu_quota": _any_below(1),
    "limits.nofile": _any_below(1025),
    "limits.stack": lambda values: None in values or min(values) < 8 * MIB,
    "limits.nproc": _any_below(4096),
    "limits.cpus": _never,
    "limits.ipc_lock": _never,
    "rdma.devices": _counts_differ,
    "rdma.usable_ports": _counts_differ,
    "rdma.rates": _present_ones_differ,
    "net.interfaces": _never,
    "net.nccl_interface": lambda values: len({value is None or value.startswith("ib") for value in values}) > 1,
    "net.mtu": _present_ones_differ,
    "gpu.models": _present_ones_differ,
    "nccl.version": _present_ones_differ,
    "torch.version": _present_ones_differ,
}
# Settings that only say what to log, or that images set as labels.
_HARMLESS_SETTINGS = ("nccl.NCCL_DEBUG", "nccl.NCCL_VERSION", "nccl.NCCL_HOME", "ucx.UCX_LOG_")


def differences(snapshots: Mapping[str, Snapshot]) -> tuple[Difference, ...]:
    """A fact that could not be seen in a snapshot is no difference."""
    resolvers = {label: Resolver(snapshot) for label, snapshot in snapshots.items()}
    found = []
    for source in _SOURCES:
        answers = {label: resolver.call(source, "a comparison") for label, resolver in resolvers.items()}
        seen = {label: aspects for label, aspects in answers.items() if isinstance(aspects, dict)}
        for fact in dict.fromkeys(fact for aspects in seen.values() for fact in aspects):
            values = {label: aspects.get(fact) for label, aspects in seen.items()}
            listed = list(values.values())
            if any(value != listed[0] for value in listed):
                found.append(Difference(fact, values, _matters(fact, listed, list(snapshots.values()))))
    return tuple(found)


def _matters(fact: str, values: list[Any], snapshots: list[Snapshot]) -> bool:
    if fact == "hugepages.limit":
        return _any_below(64 * MIB)(values) and any(getattr(each.hugepages, "available", 0) for each in snapshots)
    if fact == "limits.memlock":
        return _any_below(GIB)(values) and any(isinstance(each.rdma, (Rdma, Failed)) for each in snapshots)
    return _MATTERS[fact](values) if fact in _MATTERS else not fact.startswith(_HARMLESS_SETTINGS)
