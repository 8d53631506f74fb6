"""Who hosts the job's store."""

from __future__ import annotations

from preflight.facts import Fact, Failed
from preflight.facts.job import Job
from preflight.facts.network import Lookup, Network, OwnName, Path
from preflight.facts.software import Torch
from preflight.predict.addresses import is_loopback


def master_path(job: Job, paths: dict[str, Fact[Path]]) -> Fact[Path]:
    return paths.get(job.master or "", Failed(f"{job.master} was not probed"))


def names_loopback(job: Job) -> bool:
    """Whether the master is loopback to every node, as a node's own name is only to itself."""
    return job.master_addr == "localhost" or is_loopback(job.master_addr or "")


def master_is_loopback(job: Job, paths: dict[str, Fact[Path]]) -> bool:
    path = master_path(job, paths)
    return names_loopback(job) or (isinstance(path, Path) and set(map(is_loopback, path.lookup.ips)) == {True})


def is_own(lookup: Lookup, network: Network) -> bool:
    own = {address.ip for address in network.addresses}
    return any(is_loopback(ip) or ip in own for ip in lookup.ips)


def c10d_hosts(job: Job, master: Lookup, own_name: OwnName) -> bool:
    """torch's own test, which compares names and what they resolve to and never looks at the interfaces."""
    host = job.master_addr or ""
    if job.is_host is not None:
        return job.is_host
    names = ("localhost", own_name.name, own_name.lookup.canonical)
    return host in names or is_loopback(host) or bool(set(master.ips) & set(own_name.lookup.ips))


def picks_free_port(job: Job, torch: Fact[Torch]) -> bool | None:
    """Whether torchrun turns this launch into a standalone one; None if its source was not seen."""
    if job.rendezvous != "default":
        return False
    return torch.picks_free_port if isinstance(torch, Torch) else None
