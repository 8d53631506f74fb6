"""Puts every node's findings together, so that each cause is reported once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from preflight.engine.catalog import all_checks
from preflight.facts import known
from preflight.facts.cluster import Cluster
from preflight.facts.snapshot import Snapshot
from preflight.findings.fixes import Advice, Fix, revised
from preflight.findings.results import Result
from preflight.job.hostlist import compress
from preflight.predict.firewall import fate
from preflight.predict.rendezvous import master_path
from preflight.text import listed


def predicts_paths(result: Result) -> bool:
    check = all_checks().get(result.id)
    return bool(check and check.predicts_paths) and result.status in ("warn", "unknown")


def closed_master_port(snapshot: Snapshot, results: Sequence[Result]) -> Result | None:
    """The host's finding, if its own firewall blocks the master's port."""
    job, firewall, network = snapshot.job, known(snapshot.firewall), known(snapshot.network)
    path = known(master_path(job, snapshot.paths))
    if not (firewall and network and path):
        return None
    own = [address for address in network.addresses if address.ip in path.lookup.ips[:1]]
    is_closed = any(fate(firewall, address, address.ip, job.master_port).dropped_by for address in own)
    return next((each for each in results if is_closed and each.id == "net.firewall" and each.is_problem), None)


def combined(
    own: Mapping[str, Sequence[Result]], between: Sequence[Result], host: str, cluster: Cluster
) -> list[Result]:
    """Each node's own results, and those between nodes.

    Once the paths have been tried, what a node predicted of them is either groundless or their failure's cause.
    """
    paths = next((each for each in between if each.id == "cluster.paths" and each.status != "skip"), None)
    results = _grouped(own, host)
    members, attempts = cluster.members, cluster.attempts or ()
    reached = {at for _, at, rail, outcome in attempts if outcome == "ok" and rail.role == members[at].backend}
    if paths is None or (paths.status == "unknown" and len(reached) < len(members)):
        return [*results, *between]
    predictions = list(filter(predicts_paths, results))
    at_fault = {name: found for name, found in own.items() if name in paths.nodes and paths.is_problem}
    # A container that is reached shows that its kind of network is not to blame.
    cleared = {each.id for each in predictions if each.blame != "node" and not at_fault.keys() >= set(each.nodes)}
    suspects = (each for each in _grouped(at_fault, host) if each.is_problem and each.id not in cleared)
    causes = sorted(filter(predicts_paths, suspects), key=lambda each: each.blame != "node")
    explained = paths._replace(
        observed="; ".join([paths.observed, *(each.observed for each in causes)]),
        fixes=(*(fix for each in causes for fix in _on_its_nodes(each)), *paths.fixes),
    )
    dropped = {each.id: Result(each.id, "skip", each.blame, (), "see cluster.paths") for each in predictions}
    others = (each for each in results if each not in predictions)
    return [*others, *dropped.values(), *(explained if each is paths else each for each in between)]


def _on_its_nodes(result: Result) -> tuple[Fix, ...]:
    def placed(fix: Fix) -> Fix:
        if isinstance(fix, Advice) and fix.place == "as root":
            return fix._replace(place=f"as root on {compress(result.nodes)}")
        return fix

    return revised(result.fixes, placed)


def _grouped(own: Mapping[str, Sequence[Result]], host: str) -> list[Result]:
    """One result for each check and status, whichever nodes have it."""
    groups: dict[tuple[str, str], dict[str, Result]] = {}
    for name, results in own.items():
        for result in results:
            if result.status in ("fail", "warn", "unknown") and not result.id.startswith("cluster."):
                groups.setdefault((result.id, result.status), {})[name] = result
    return [_as_one(by_node, host) for by_node in groups.values()]


def _as_one(by_node: Mapping[str, Result], host: str) -> Result:
    observations: dict[str, list[str]] = {}
    for name, result in by_node.items():
        observations.setdefault(result.observed, []).append(name)
    each_node = listed((f"{compress(names)}: {text}" for text, names in observations.items()), 4, "; ")
    first = by_node.get(host) or next(iter(by_node.values()))
    return first._replace(nodes=tuple(by_node), observed=each_node if len(observations) > 1 else first.observed)
