"""The paths between the job's nodes, as the meeting tested them."""

from __future__ import annotations

from collections.abc import Sequence

from preflight.facts.cluster import Attempt, Cluster, Member
from preflight.facts.network import Address
from preflight.finding import Finding, check, fail, ok, skip
from preflight.fixes import Advice, Fix, LaunchFlag, SetVariable
from preflight.job.hostlist import compress
from preflight.predict.addresses import in_subnet
from preflight.predict.blame import apportion
from preflight.predict.interfaces import flaw
from preflight.text import counted, quote

from ._shared import doubt_among, joined, names_of

_ROLES = {"nccl": "NCCL", "socket": "a further NCCL rail", "gloo": "Gloo"}
_OUTCOMES = {
    "rejected": "rejected by a firewall, or unanswered by ARP",
    "intercepted": "accepted by something else, such as a proxy",
    "slow name": "still being looked up after 2.5 s",
    "black hole": "connects, but full-size packets vanish",
}


@check("cluster.paths", blame="node")
def paths(cluster: Cluster) -> Finding:
    """Every node reaches every other on an ephemeral port, at each address that NCCL or Gloo will use.

    A token is exchanged, so a proxy's accept does not count, and then a full-size packet, which exposes an MTU
    black hole. A failure is tried twice. Nodes that nobody reaches or that reach nobody are named alone; any
    other failure names both ends. Warns for Gloo's address in an NCCL job, for a further rail that the two nodes
    do not share, and where a script may still choose another interface.
    """
    tried = [each for each in cluster.attempts or () if each.rail.role != "name"]
    if not tried:
        return skip("no path was tested")
    failed = [each for each in tried if each.outcome != "ok"]
    if not failed:
        return ok(f"{counted(len(tried), 'path')} open")
    binding = [each for each in failed if _is_binding(each, cluster.members)]
    shown = binding or failed
    at_fault, lines = set(), []
    for role in dict.fromkeys(each.rail.role for each in shown):
        nodes, told = _apportioned(cluster, role, tried, shown)
        at_fault |= nodes
        lines += told
    summary, fix = _consequence(shown[0])
    fixes = [fix]
    if shown[0].rail.role.startswith("socket"):
        first_rails = sorted({each.interface for member in cluster.members for each in member.rails[:1]})
        fixes.insert(bool(binding), SetVariable("NCCL_SOCKET_IFNAME", "=" + ",".join(first_rails)))
    finding = fail(summary, joined(lines), fixes=fixes).on(names_of(cluster, at_fault))
    return finding.unless(not binding or doubt_among(cluster.members))


def _is_binding(attempt: Attempt, members: Sequence[Member]) -> bool:
    source, rail = members[attempt.source], attempt.rail
    if rail.role.startswith("socket"):
        # Every machine's BMC link or container bridge has the same subnet, and they are not connected.
        is_private = flaw(Address(rail.interface, rail.address, rail.prefix), None)
        beside = [
            own.address for own in source.rails if own.prefix and in_subnet(rail.address, own.address, own.prefix)
        ]
        return bool(beside) and not is_private and rail.address not in beside
    return rail.role.startswith(source.backend)


def _apportioned(
    cluster: Cluster, role: str, tried: list[Attempt], failed: list[Attempt]
) -> tuple[set[int], list[str]]:
    failures = {(each.source, each.target): each for each in failed if each.rail.role == role}
    blame = apportion({(each.source, each.target) for each in tried if each.rail.role == role}, failures)
    into = {target: each for (_, target), each in failures.items()}
    out_of = {source: each for (source, _), each in failures.items()}

    def how(attempt: Attempt) -> str:
        user = _ROLES.get(role.rstrip("0123456789"), role)
        outcome = _OUTCOMES.get(attempt.outcome, attempt.outcome)
        return f"{user} on {attempt.rail.interface} ({attempt.rail.address}): {outcome}"

    lines = [
        f"{words.format(compress(names_of(cluster, nodes)))}, {how(examples[min(nodes)])}"
        for words, nodes, examples in (
            ("nobody reaches {}", blame.unreachable, into),
            ("{} reaches nobody", blame.stranded, out_of),
        )
        if nodes
    ]
    members = cluster.members
    lines += [f"{members[a].name} does not reach {members[b].name}, {how(failures[a, b])}" for a, b in blame.pairs]
    return blame.nodes, lines


def _consequence(attempt: Attempt) -> tuple[str, Fix]:
    if attempt.outcome == "black hole":
        line = f"ip link set {quote(attempt.rail.interface)} mtu 1500"
        return "the job will start, and hang on its first large message", Advice(
            f"Raise the switches' MTU to the nodes', or on each node as root: {line}"
        )
    advice = {
        "intercepted": "Exempt the job from the proxy; for Istio, label the pods sidecar.istio.io/inject=false.",
        "no route": "Name an interface that the nodes share in NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME.",
    }
    opening = "Let TCP on the ephemeral ports (net.ipv4.ip_local_port_range) pass between the job's nodes."
    return "the job will hang as its ranks connect", Advice(advice.get(attempt.outcome, opening))


@check("cluster.names", blame="node", after=["cluster.paths"])
def names(cluster: Cluster) -> Finding:
    """The names that torchrun publishes lead to their nodes from the others.

    Under c10d the workers' master is the full name of the node that sorts first, even where the endpoint is an
    address. That name failing is fatal, except in Kubernetes, where it may yet appear, and where the name server
    is only slow. Another node's warns.
    """
    tried = [each for each in cluster.attempts or () if each.rail.role == "name"]
    if not tried:
        return skip("no name is published")
    failed = [each for each in tried if each.outcome != "ok"]
    if not failed:
        return ok("every published name leads to its node")
    first = min(each.rail.address for each in tried)
    fatal = [each for each in failed if each.rail.address == first and each.outcome != "slow name"]
    name = (fatal or failed)[0].rail.address
    shown = [each for each in failed if each.rail.address == name]
    askers, owner = {each.source for each in shown}, cluster.members[shown[0].target]
    is_the_owners = len(askers) > 1 and len(shown) == sum(each.rail.address == name for each in tried)
    address = next((rail.address for rail in owner.rails if rail.role != "name"), "ADDRESS")
    doubt = "the name server may yet answer" if name == first else "another node will be the master"
    outcome = _OUTCOMES.get(shown[0].outcome, shown[0].outcome)
    return (
        fail(
            "torchrun's workers will hang looking for their master",
            f"{owner.name} publishes {name}; on {compress(names_of(cluster, askers))} it is {outcome}",
            fixes=[Advice(f"Make {name} resolve to {address} on every node."), LaunchFlag("--local-addr", address)],
        )
        .on([owner.name] if is_the_owners else names_of(cluster, askers))
        .unless(not fatal and doubt)
        .unless(owner.names_lag and "the name may yet appear")
    )
