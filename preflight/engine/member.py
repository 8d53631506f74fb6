"""What a node tells the others of itself: only what it would really use, and no names that may differ."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from preflight.engine.resolver import Resolver
from preflight.facts import Failed, known
from preflight.facts.cluster import Member, Rail
from preflight.facts.network import Address
from preflight.facts.snapshot import Snapshot
from preflight.predict.addresses import is_ipv6, is_loopback, roce_mtu
from preflight.predict.drift import GUESSED_NCCL
from preflight.predict.premises import RUNS_HERE, SETTINGS
from preflight.text import dotted, listed

# Settings that rightly differ by node, or that only concern logging.
_OWN_BUSINESS = (
    *("NCCL_SOCKET_IFNAME", "NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "NCCL_HOSTID", "NCCL_OOB_NET_IFNAME", "NCCL_DEBUG"),
    *("NCCL_CONF_FILE", "NCCL_TOPO_", "NCCL_GRAPH_", "NCCL_VERSION", "NCCL_HOME", "NCCL_ROOT", "NCCL_RAS_ADDR"),
    *("UCX_NET_DEVICES", "UCX_IB_GID_INDEX", "UCX_LOG_", "UCX_CONFIG_DIR"),
)
_NAMES = ("machine", "environment", "runtime", "shape", "settings")


def describe(snapshot: Snapshot, failing: bool = False) -> Member:
    resolver = Resolver(snapshot)
    machine, environment, runtime, shape, settings = (known(resolver.get(name)) for name in _NAMES)
    hostname = machine.hostname if machine else "unnamed"
    backend = shape.backend if shape else "gloo"
    job, doubts = snapshot.job, known(resolver.get("doubts")) or {}
    # c10d hands out ranks itself, and a node rank that is worked out from a task's is wrong for round-robin tasks.
    is_rank_moot = job.rendezvous == "c10d" or (job.described_by == "variables" and job.launcher in ("mpi", "env"))
    return Member(
        name=environment.variables.get("SLURMD_NODENAME", hostname) if environment else hostname,
        hostname=hostname,
        boot_id=machine.boot_id if machine else "",
        rank=job.node_rank if job.nnodes > 1 and not is_rank_moot else None,
        backend=backend,
        rails=tuple(_rails(resolver, backend)),
        aspects={aspect: str(value) for aspect, value in _aspects(resolver, backend) if value is not None},
        nccl_hostid=settings.text("NCCL_HOSTID") if settings else None,
        failing=failing,
        names_lag=bool(runtime and runtime.name == "kubernetes"),
        doubt=next((doubts[premise] for premise in (RUNS_HERE, SETTINGS, backend) if premise in doubts), ""),
    )


def _listening(resolver: Resolver, backend: str) -> dict[str, Address]:
    names = ("sockets", "transport", "gloo", "network")
    sockets, transport, gloo, network = (known(resolver.get(name)) for name in names)
    addresses = {}
    if backend == "nccl" and sockets and sockets.bootstrap:
        addresses["nccl"] = sockets.bootstrap
        others = [each for each in sockets.data if each != sockets.bootstrap]
        if transport and transport.name == "Socket":
            addresses.update((f"socket{number}", address) for number, address in enumerate(others, 1))
    by_ip = {address.ip: address for address in network.addresses} if network else {}
    for number, ip in enumerate(gloo.ips if gloo else ()):
        addresses[f"gloo{number or ''}"] = by_ip.get(ip, Address("", ip, 0))
    return addresses


def _rails(resolver: Resolver, backend: str) -> Iterator[Rail]:
    for role, address in _listening(resolver, backend).items():
        yield Rail(role, address.ip, address.interface, address.prefix)
    job, own_name = resolver.get("job"), known(resolver.get("own_name"))
    if job.rendezvous == "c10d" and (published := job.local_addr or (own_name and own_name.published)):
        yield Rail("name", published)


def _aspects(resolver: Resolver, backend: str) -> Iterator[tuple[str, Any]]:
    job = resolver.get("job")
    names = ("shape", "torch", "gpu_driver", "cuda", "job_gpus", "ucx_settings")
    shape, torch, driver, cuda, job_gpus, ucx_settings = (known(resolver.get(name)) for name in names)
    yield "job.nnodes", None if "nodes" in job.guessed else job.nnodes
    yield "job.rendezvous", job.rendezvous if job.rendezvous in ("static", "c10d") else None
    yield "job.nproc_per_node", shape.ranks if shape and not shape.ranks_guessed else None
    yield "job.backend", shape and backend
    yield "torch.version", torch and torch.version
    yield "gpu.driver", driver and driver.version
    yield "cuda.version", dotted(cuda.version) if cuda and cuda.version else None
    yield "gpu.count", shape and shape.gpus
    yield "gpu.model", job_gpus and listed(sorted({gpu.name for gpu in job_gpus.visible}))

    address = _listening(resolver, backend).get(backend)
    if address and not is_loopback(address.ip):
        yield "net.family", "IPv6" if is_ipv6(address.ip) else "IPv4"
    transport = known(resolver.get("transport"))
    if address and not is_loopback(address.ip) and not (backend == "nccl" and transport and transport.hcas):
        yield "net.mtu", address.mtu
    if backend == "nccl":
        yield from _nccl_aspects(resolver)
    for name, setting in (*(known(resolver.get("settings")) or {}).items(), *(ucx_settings or {}).items()):
        if name.startswith(("NCCL_", "UCX_")) and not name.startswith(_OWN_BUSINESS):
            yield name.upper(), setting.value


def _nccl_aspects(resolver: Resolver) -> Iterator[tuple[str, Any]]:
    names = ("nccl_library", "transport", "net_plugin", "network")
    library, transport, plugin, network = (known(resolver.get(name)) for name in names)
    yield "nccl.version", library and dotted(library.version)
    python = known(resolver.get("python"))
    yield GUESSED_NCCL, True if python and python.guessed and library and library.found_by != "LD_PRELOAD" else None
    if isinstance(resolver.get("net_plugin"), Failed):
        # An unseen plugin would have chosen the transport.
        return
    yield "nccl.plugin", plugin.kind if plugin else "none"
    if not transport:
        return
    yield "nccl.transport", transport.name
    if transport.hcas and network:
        ports = [hca.port for hca in transport.hcas]
        mtus = {address.interface: address.mtu for address in network.addresses if address.mtu}
        roce = {roce_mtu(mtus[gid.interface]) for port in ports for gid in port.gids or () if gid.interface in mtus}
        layers = {port.link_layer for port in ports}
        yield "rdma.ports", len(ports)
        yield "rdma.rates", listed(f"{rate:g} Gb/s" for rate in sorted({port.gbps or 0 for port in ports}))
        yield "rdma.link_layer", layers.pop() if len(layers) == 1 else None
        yield "rdma.mtu", listed(sorted(roce)) if roce else None
