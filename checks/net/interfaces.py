"""The interfaces and addresses that NCCL and Gloo will choose."""

from __future__ import annotations

from collections.abc import Iterable

from preflight.facts import NO_HOST, Absent, Fact, known
from preflight.facts.container import ContainerSpec
from preflight.facts.job import Job
from preflight.facts.network import Address, Network, OwnName, Routing
from preflight.facts.node import Environment, Runtime
from preflight.facts.snapshot import Snapshot
from preflight.findings import Finding, fail, ok, skip, unknown, warn
from preflight.findings.check import check
from preflight.findings.fixes import Advice, Fix, HostNetwork, SetVariable, UnsetVariable
from preflight.predict.addresses import best_interface, describe, flaw, is_loopback, span
from preflight.predict.fabric import Fabric, Transport
from preflight.predict.gloo import Gloo
from preflight.predict.name_list import naming
from preflight.predict.nccl_settings import Settings, meant
from preflight.predict.nccl_sockets import Sockets
from preflight.predict.port_roles import Hca
from preflight.predict.premises import GLOO, NCCL, NODES, SETTINGS, TORCH
from preflight.predict.rendezvous import names_loopback
from preflight.text import listed, quote

from .._shared import joined, remove

_NO_INTERFACE = Advice("Bring up an interface that the job's other nodes can reach.")
_UNREACHABLE = "the job's other nodes will not reach NCCL here, and will hang"
_OLDER_NCCL = "an NCCL before 2.28.3 would choose otherwise, and the job's was not found"


def _use_for_nccl(network: Network, *names: str | None) -> Fix:
    wanted, present = list(filter(None, names)), (each.interface for each in network.addresses)
    return SetVariable("NCCL_SOCKET_IFNAME", naming(wanted, present)) if wanted else _NO_INTERFACE


def _may_be_reached(problem: str, job: Job) -> str | bool:
    is_mild = problem in ("link-local", "a bridge")
    return is_mild or (names_loopback(job) and "with a loopback master the nodes may share this machine")


def _on_offer(network: Network, asked: str = "") -> str:
    prefixes = tuple(filter(None, asked.lstrip("=").split(",")))
    bare = [name for name in network.without_address if name.startswith(prefixes)]
    usable = listed(dict.fromkeys(each.interface for each in network.addresses))
    return f"interfaces with an address: {usable}" + (f"; without one: {listed(bare)}" if bare else "")


@check(
    "net.nccl_interface",
    blame="job",
    assumes=[NCCL, SETTINGS],
    rests_on=["network", "interface names"],
    shows=["net.interfaces"],
)
def nccl_interface(sockets: Sockets, settings: Settings, network: Network, routing: Fact[Routing]) -> Finding:
    """NCCL finds an interface to start on.

    `NCCL_SOCKET_IFNAME` is a list of prefixes, with `^` in front to exclude and `=` for exact names. It has no
    wildcards, spaces or quotes, and once it is set NCCL has no fallback. An interface needs an address, and
    from NCCL 2.28.3 a carrier. `NCCL_COMM_ID` overrides the list. With nothing left, NCCL stops with
    `Bootstrap : no socket interface found`.

    Why a failure is certain: both errors end NCCL's start (`src/bootstrap.cc`, `src/misc/socket.cc`), and the lab
    compares the choice with that of two real releases. It warns where the choice depends on a release that was not
    found.
    """
    if sockets.bootstrap and sockets.data:
        return ok(f"NCCL starts on {describe(sockets.bootstrap)}")
    best = best_interface(network, known(routing)) or next((each.interface for each in network.addresses), None)
    if "NCCL_COMM_ID" in settings and not sockets.bootstrap:
        summary = 'NCCL will not start: "No usable listening interface found"'
        observed = f"{settings['NCCL_COMM_ID']} is no host:port in a subnet of this node"
        return fail(summary, observed, fixes=[remove(settings["NCCL_COMM_ID"])])
    causes = [settings[name] for name in ("NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY") if name in settings]
    bare = meant(settings.text("NCCL_SOCKET_IFNAME") or "")
    names = {each.interface for each in network.addresses if each.running}
    fix = _use_for_nccl(network, bare.lstrip("=") if bare.lstrip("=") in names else best)
    is_family = "NCCL_SOCKET_FAMILY" in settings and (
        len(causes) == 1 or (bare == causes[0].value and bare.lstrip("=") in names)
    )
    down = [each.interface for each in network.addresses if not each.running]
    return fail(
        'NCCL will not start: "Bootstrap : no socket interface found"',
        f"{joined(causes)} matches no usable interface" if causes else "no interface is up with an address",
        _on_offer(network, bare) + (f"; down: {listed(dict.fromkeys(down))}" if down else ""),
        fixes=[remove(settings["NCCL_SOCKET_FAMILY"]) if is_family else fix],
        blame=None if causes else "node",
    ).unless(not sockets.certain and _OLDER_NCCL)


@check(
    "net.nccl_address", blame="job", after=["net.nccl_interface"], assumes=[NCCL, NODES, SETTINGS], rests_on=["network"]
)
def nccl_address(
    multi_node: Job,
    sockets: Fact[Sockets],
    settings: Settings,
    environment: Environment,
    network: Fact[Network],
    routing: Fact[Routing],
) -> Finding:
    """Other nodes can reach the address that NCCL starts on.

    NCCL takes the first interface whose name fits and never looks at routes: `^docker0` lets `lo` in, and
    before 2.28.3 an interface that is down will do. Fails on loopback, on a link that is down and on a
    container bridge that is not the way to the master. Warns on a link-local address or another bridge.

    Why a failure is certain: NCCL gives its peers this one address and has no other to try (`src/bootstrap.cc`). A
    loopback or container bridge address leads a peer to its own machine, and a link without a carrier receives
    nothing.
    """
    if network == NO_HOST and settings.text("NCCL_SOCKET_IFNAME") in ("lo", "=lo"):
        setting = settings["NCCL_SOCKET_IFNAME"]
        return fail(_UNREACHABLE, f"{setting} is loopback on any node", fixes=[remove(setting)]).unless(
            "SLURM_JOB_ID" not in environment.variables and "the job's nodes may share one machine"
        )
    if not (isinstance(sockets, Sockets) and isinstance(network, Network)):
        gap = network if isinstance(sockets, Sockets) else sockets
        return skip(gap.absent) if isinstance(gap, Absent) else unknown(str(gap[0]))
    address = sockets.bootstrap
    problem = flaw(address, known(routing)) if address else None
    if address is None or not problem:
        return ok(f"{describe(address)} can face other nodes") if address else skip("NCCL finds no interface")
    return fail(
        _UNREACHABLE,
        f"NCCL picks {describe(address)}, which is {problem}",
        "an interface on the network that the nodes share",
        fixes=[_use_for_nccl(network, best_interface(network, known(routing)))],
    ).unless(_may_be_reached(problem, multi_node) or (not sockets.certain and _OLDER_NCCL))


@check("net.nccl_route", blame="job", after=["net.nccl_address", "net.master"])
def nccl_route(multi_node: Job, sockets: Sockets, network: Network, routing: Routing, fabric: Fact[Fabric]) -> Finding:
    """NCCL's interface has a route to the master.

    Without one, NCCL may have picked a storage or management network that the nodes do not share. This is
    only a warning, since a second network that all nodes are on is fine; IPoIB and RoCE interfaces, which
    are meant to be such networks, are not reported.
    """
    if sockets.bootstrap is None or routing.to_master is None:
        return skip("the master is not another node" if sockets.bootstrap else "NCCL finds no interface")
    name = sockets.bootstrap.interface.partition(":")[0]
    if name in routing.to_master:
        return ok(f"{name} has a route to the master")
    is_ipoib = name.startswith("ib") or routing.kinds.get(name) == "ipoib"
    if is_ipoib or name in _interfaces_of(getattr(fabric, "used", ())):
        return skip(f"{name} is on the fabric, which need not lead to the master")
    if name == "lo":
        return skip("an address on lo is announced over the node's other interfaces")
    if not routing.to_master:
        return skip("no interface has a route to the master")
    return warn(
        "NCCL will start on a network that the other nodes may not be on",
        f"NCCL picks {describe(sockets.bootstrap)}, which has no route to {multi_node.master_addr}",
        f"{routing.to_master[0]}, which has",
        fixes=[_use_for_nccl(network, routing.to_master[0])],
    )


def _interfaces_of(hcas: Iterable[Hca]) -> set[str]:
    return {gid.interface for hca in hcas if not hca.lost for gid in hca.port.gids or ()}


@check("net.nccl_sockets", blame="job", after=["net.nccl_address"])
def nccl_sockets(
    multi_node: Job, sockets: Sockets, transport: Transport, network: Network, routing: Fact[Routing]
) -> Finding:
    """Every interface that NCCL sends TCP traffic over leads to other nodes.

    Without RDMA, NCCL spreads its traffic over all the interfaces that match, up to 16. One stray veth or
    bridge among them hangs the first collective, after a start that went well.
    """
    if transport.name != "Socket":
        return skip("NCCL's traffic does not go over TCP")
    flaws = {address: flaw(address, known(routing)) for address in sockets.data}
    sound = [address.interface for address, problem in flaws.items() if not problem]
    if len(sound) == len(flaws):
        return ok(f"{listed(sound)} can face other nodes")
    return warn(
        f"NCCL {'will' if transport.certain else 'may'} also send over an interface that leads to no other node",
        joined(f"{describe(address)} is {problem}" for address, problem in flaws.items() if problem),
        fixes=[_use_for_nccl(network, *sound)],
    )


@check("net.subnets", blame="node", after=["net.nccl_address"])
def subnets(
    multi_node: Job, sockets: Sockets, transport: Transport, network: Network, routing: Routing, fabric: Fabric
) -> Finding:
    """Interfaces that share a subnet have policy routing.

    Otherwise Linux sends all their traffic through the first of them, whichever NCCL was told to use, and any
    of them answers ARP for all. Only subnets that carry the job's TCP or RoCE traffic are judged.
    """
    over_tcp = transport.name == "Socket"
    used = {each.interface for each in sockets.data} if over_tcp else _interfaces_of(fabric.carrying)
    groups: dict[tuple[int, int], dict[str, Address]] = {}
    for address in network.addresses:
        if not flaw(address, routing):
            groups.setdefault(span(address.ip, address.prefix), {})[address.interface.partition(":")[0]] = address
    for (first, last), members in groups.items():
        unruled = [each for each in members.values() if not _has_rule(each, routing)]
        if first != last and len(unruled) > 1 and used & members.keys():
            stray = unruled[-1]
            rule = f"ip rule add from {quote(stray.ip)} table 101"
            rule += f" && ip route add default dev {quote(stray.interface)} table 101"
            return warn(
                "traffic will leave by another interface than NCCL chose",
                f"{listed(map(describe, unruled))} share a /{stray.prefix} without policy routing",
                "a subnet for each interface, or a rule and a table for each",
                fixes=[Advice(f"Give each a subnet of its own, or as root, for each but the first: {rule}")],
            )
    return ok("no two of the job's interfaces share a subnet")


def _has_rule(address: Address, routing: Routing) -> bool:
    return any(each == address.interface or each.partition("/")[0] == address.ip for each in routing.policy_selectors)


@check(
    "net.container",
    blame="container",
    after=["net.nccl_interface"],
    rests_on=["network"],
    shows=["net.nccl_interface"],
    predicts_paths=True,
)
def container_network(
    multi_node: Job,
    sockets: Sockets,
    routing: Routing,
    runtime: Runtime,
    same_host: Fact[Snapshot],
    container_spec: ContainerSpec | None,
) -> Finding:
    """A multi-node job's container is on a network that other nodes can reach.

    On Docker's or Podman's default network, NCCL and Gloo advertise an address that exists only on this
    machine; published ports do not help. A warning, since an overlay network looks the same from inside.
    Kubernetes pod networks are routed, and are not reported.
    """
    host = known(same_host)
    if runtime.name == "kubernetes" or not (runtime.contained or host) or sockets.bootstrap is None:
        return skip("not in a container on a private network")
    address, outside = sockets.bootstrap, known(host.network) if host else None
    is_hosts = outside is not None and any(each.ip == address.ip for each in outside.addresses)
    if is_hosts or routing.kinds.get(address.interface) not in ("veth", "tun"):
        return ok(f"{describe(address)} is not a container's private link")
    if container_spec and container_spec.master_is_neighbour:
        return skip("the job's nodes are services on one network")
    return warn(
        "other nodes may not reach the container's address",
        f"{describe(address)} is on a network of the container runtime",
        f"the host's {_on_offer(outside)}" if outside else "the host's network",
        fixes=[HostNetwork()],
    )


@check("net.gloo_interface", blame="job", assumes=[GLOO, TORCH, SETTINGS], rests_on=["network", "interface names"])
def gloo_interface(environment: Environment, gloo: Gloo, network: Network, routing: Fact[Routing]) -> Finding:
    """Every name in GLOO_SOCKET_IFNAME is an interface with an address.

    Gloo takes exact names only: NCCL's prefixes, `^` and `=` do not work here, and one wrong name stops it
    with `Unable to find address for`. Many NCCL jobs make a Gloo group too, so for them this warns.

    Why a failure is certain: Gloo throws on any name without an address (`gloo/transport/tcp/device.cc`), and
    PyTorch opens every name in the list (`ProcessGroupGloo.cpp`).
    """
    if not gloo.by_name:
        return skip("GLOO_SOCKET_IFNAME is not set")
    if not gloo.missing:
        return ok(f"Gloo listens on {listed(gloo.ips)}")
    wanted = meant(gloo.missing[0]).lstrip("=")
    alike = next((each.interface for each in network.addresses if each.interface.startswith(wanted)), None)
    best = alike or best_interface(network, known(routing))
    return fail(
        f'Gloo will not start: "Unable to find address for: {gloo.missing[0]}"',
        f"GLOO_SOCKET_IFNAME={environment.variables['GLOO_SOCKET_IFNAME']}",
        f"exact names; {_on_offer(network, wanted)}",
        fixes=[SetVariable("GLOO_SOCKET_IFNAME", best) if best else UnsetVariable("GLOO_SOCKET_IFNAME")],
    )


@check(
    "net.gloo_address",
    blame="node",
    after=["net.gloo_interface", "net.hostname"],
    assumes=[GLOO, TORCH, NODES, SETTINGS],
    rests_on=["network"],
)
def gloo_address(
    multi_node: Job, gloo: Gloo, network: Network, own_name: Fact[OwnName], routing: Fact[Routing]
) -> Finding:
    """Other nodes can reach the address that Gloo listens on.

    Gloo takes the address of the node's own name, and silently accepts the 127.0.1.1 that Debian and Ubuntu
    give it; where the name does not resolve it takes loopback. Peers then get `connectFullMesh failed` or
    hang. Fails for a Gloo job, and warns for an NCCL job, which may make a Gloo group too.

    Why a failure is certain: Gloo gives its peers the address that it listens on and has no other to try
    (`gloo/transport/tcp/device.cc`), as real torchrun shows with 127.0.1.1.
    """
    if not gloo.ips:
        return unknown("Gloo finds no address")
    by_ip = {address.ip: address for address in network.addresses}
    flaws = {ip: "loopback" if is_loopback(ip) else ip in by_ip and flaw(by_ip[ip], known(routing)) for ip in gloo.ips}
    ip = next(filter(flaws.get, flaws), gloo.ips[0])
    if not (problem := flaws[ip]):
        return ok(f"Gloo listens on {ip}")
    source = "GLOO_SOCKET_IFNAME" if gloo.by_name else f"the host name {getattr(own_name, 'name', '')}"
    best = best_interface(network, known(routing))
    return fail(
        'the other nodes will not reach Gloo here: "connectFullMesh failed"',
        f"{source} gives Gloo {ip}, which is {problem}",
        "an address on the network that the nodes share",
        fixes=[SetVariable("GLOO_SOCKET_IFNAME", best) if best else _NO_INTERFACE],
        blame="job" if gloo.by_name else None,
    ).unless(_may_be_reached(problem, multi_node))
