"""What a node tells the others of itself: only what it would really use, and no names that may differ."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.compare.readings import in_use, listening
from preflight.engine.resolver import Resolver
from preflight.facts import known
from preflight.facts.cluster import Member, Rail
from preflight.facts.snapshot import Snapshot
from preflight.predict.nccl_ports import nccl_ports
from preflight.predict.premises import RUNS_HERE, SETTINGS

_NAMES = ("machine", "environment", "runtime", "shape", "settings", "python", "nccl_library")


def describe(snapshot: Snapshot, failing: bool = False) -> Member:
    resolver = Resolver(snapshot)
    machine, environment, runtime, shape, settings, python, nccl = (known(resolver.get(name)) for name in _NAMES)
    hostname = machine.hostname if machine else "unnamed"
    backend = shape.backend if shape else "gloo"
    job, doubts = snapshot.job, known(resolver.get("doubts")) or {}
    # c10d hands out ranks itself, and a node rank that is worked out from a task's is wrong for round-robin tasks.
    is_rank_moot = job.rendezvous == "c10d" or (job.described_by == "variables" and job.launcher in ("mpi", "env"))
    ports = resolver.call(nccl_ports, "the prediction of NCCL's ports")
    return Member(
        name=environment.variables.get("SLURMD_NODENAME", hostname) if environment else hostname,
        hostname=hostname,
        boot_id=machine.boot_id if machine else "",
        rank=job.node_rank if job.nnodes > 1 and not is_rank_moot else None,
        backend=backend,
        rails=tuple(_rails(resolver, backend)),
        aspects=in_use(resolver, backend),
        nccl_hostid=settings.text("NCCL_HOSTID") if settings else None,
        failing=failing,
        is_nccl_guessed=bool(python and python.guessed and nccl and nccl.found_by != "LD_PRELOAD"),
        names_lag=bool(runtime and runtime.name == "kubernetes"),
        doubt=next((doubts[premise] for premise in (RUNS_HERE, SETTINGS, backend) if premise in doubts), ""),
        rdma_ports=known(ports) or (),
        rdma_untested="" if known(ports) else ports[0],
        has_spare_ports=not shape or shape.ranks < len(known(ports) or ()),
    )


def _rails(resolver: Resolver, backend: str) -> Iterator[Rail]:
    for role, address in listening(resolver, backend).items():
        yield Rail(role, address.ip, address.interface, address.prefix)
    job, own_name = resolver.get("job"), known(resolver.get("own_name"))
    if job.rendezvous == "c10d" and (published := job.local_addr or (own_name and own_name.published)):
        yield Rail("name", published)
