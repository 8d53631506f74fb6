"""Puts every node's findings together, so that each cause is reported once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from preflight.facts.cluster import Cluster
from preflight.findings.fixes import Advice, Fix, revised
from preflight.findings.results import Result
from preflight.job.hostlist import compress
from preflight.text import listed

_FEARS_FOR_PATHS = ("net.firewall", "net.container")


def shut_door(cluster: Cluster, own: Mapping[str, Sequence[Result]], port: int | None) -> Result | None:
    """The finding of a host that nobody has reached, and whose own firewall blocks the master's port."""
    if not (cluster.gap and cluster.gap.kind == "missing" and len(own) == 1):
        return None
    (results,) = own.values()
    return next((each for each in results if each.id == "net.firewall" and f" {port} " in each.expected), None)


def combined(own: Mapping[str, Sequence[Result]], between: Sequence[Result], host: str) -> list[Result]:
    """Each node's own results, and those between nodes.

    Once the paths have been tried, a node's fear for them is either groundless or their failure's cause.
    """
    paths = next((each for each in between if each.id == "cluster.paths" and each.status != "skip"), None)
    results = _grouped(own, host)
    if paths is None or paths.status == "unknown":
        return [*results, *between]
    fears = [each for each in results if each.id in _FEARS_FOR_PATHS and each.status in ("warn", "unknown")]
    at_fault = {name: found for name, found in own.items() if name in paths.nodes and paths.status != "pass"}
    # A node on a private network that is reached shows that the network is not to blame.
    acquitted = {each.id for each in fears if each.id == "net.container" and not at_fault.keys() >= set(each.nodes)}
    suspects = {each.id: each for each in _grouped(at_fault, host) if each.status == "warn"}
    causes = [suspects[id] for id in _FEARS_FOR_PATHS if id in suspects.keys() - acquitted]
    explained = paths._replace(
        observed="; ".join([paths.observed, *(each.observed for each in causes)]),
        fixes=(*(fix for each in causes for fix in _on_its_nodes(each)), *paths.fixes),
    )
    dropped = {each.id: Result(each.id, "skip", each.blame, (), "see cluster.paths") for each in fears}
    others = (each for each in results if each not in fears)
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
