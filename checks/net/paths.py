"""Names, the way to the master, and the local firewall."""

from __future__ import annotations

from preflight.facts import Fact, Failed, known
from preflight.facts.job import Job
from preflight.facts.network import Address, Chain, Firewall, Loop, Network, OwnName, Path
from preflight.facts.node import Environment, Runtime
from preflight.facts.software import EntryScript, Torch
from preflight.findings import Finding, fail, ok, skip, unknown, warn
from preflight.findings.check import CONTAINER_OR_NODE, check
from preflight.findings.fixes import Advice, Fix, LaunchFlag, SetVariable
from preflight.findings.remedies import RENAME_NODE
from preflight.predict.addresses import best_interface, describe, is_ipv6, is_loopback, subnet
from preflight.predict.firewall import fate
from preflight.predict.gloo import Gloo
from preflight.predict.nccl_sockets import Sockets
from preflight.predict.premises import MASTER, SETTINGS, UNCHANGED
from preflight.predict.rendezvous import is_own, master_path, names_loopback, picks_free_port
from preflight.predict.shape import Shape
from preflight.text import listed, quote

from .._shared import joined, together

_MEANINGS = {
    "refused": "refused: the host answers, but nothing listens or a firewall rejects",
    "filtered": "filtered: no answer, so a firewall drops it or the host is down",
    "rejected": "no route to the host: it is down, or a router or firewall rejects",
    "no route": "no route to its network",
    "unresolvable": "unresolvable: the name has no address here",
}


def _meaning(path: Path) -> str:
    return _MEANINGS.get(path.outcome, path.outcome)


def _mend(endpoint: str, path: Path) -> Advice:
    host, _, port = endpoint.rpartition(":")
    if path.outcome == "unresolvable":
        return Advice(f"Correct the name {host}, add it to DNS or /etc/hosts, or use its address.")
    if path.outcome == "no route":
        return Advice(f"Use an address of {host} on a network that this node is on, or add a route to it.")
    if path.outcome == "refused":
        return Advice(f"Start the service on {endpoint}, or check the port.")
    return Advice(f"See that {host} is up, and let TCP port {port} through its firewall and security group.")


def _peers(address: Address) -> str:
    return f"{'ip6' if is_ipv6(address.ip) else 'ip'} saddr {subnet(address)}"


def _accept(chain: Chain, match: str) -> Advice:
    place = " ".join(map(quote, (chain.family, chain.table, chain.name)))
    return Advice(f"nft insert rule {place} {match} accept", place="as root")


@check("net.hostname", blame=CONTAINER_OR_NODE, assumes=[MASTER, UNCHANGED])
def hostname(job: Job, own_name: OwnName, network: Network, torch: Fact[Torch]) -> Finding:
    """The node's own name resolves.

    Under the c10d rendezvous, `--standalone` included, torchrun hands this name to the workers as their
    master, and they retry for ever with `The IPv6 network addresses of (...) cannot be retrieved`. That
    fails, unless `--local-addr` is given and the endpoint is loopback. For other jobs it warns. A name of
    digits alone is read as an IPv4 address, with the same effect.

    Why a failure is certain: torchrun makes the same look-up, and neither catches the error nor has another name to
    give (`torch/distributed/elastic/rendezvous/utils.py`). Real torchrun shows both the error and the hang. A
    temporary error on several nodes warns.
    """
    name, lookup = own_name.name, own_name.lookup
    is_misread = name.isdecimal() and not is_own(lookup, network)
    if lookup.ips and not is_misread:
        return ok(f"{name} is {listed(lookup.ips, 2)}")
    best = best_interface(network, None) if job.nnodes > 1 else None
    ip = next((each.ip for each in network.addresses if each.interface == best), "127.0.0.1")
    fixes: list[Fix] = [] if is_misread else [Advice(f"echo {quote(f'{ip} {name}')} >> /etc/hosts")]
    observed = f"{name} is read as the address {listed(lookup.ips)}" if is_misread else f"{name}: {lookup.error}"
    is_uncertain = lookup.temporary and job.nnodes > 1 and "the name server may yet answer"
    is_published = job.rendezvous in ("c10d", "standalone") or picks_free_port(job, torch)
    if job.rendezvous == "c10d" and job.is_host is None and not (is_misread or names_loopback(job)):
        summary = 'torchrun will stop as it asks whether this node is the master: "socket.gaierror"'
        return fail(summary, observed, fixes=fixes).unless(is_uncertain)
    if not is_published or job.local_addr:
        fixes = fixes or [RENAME_NODE]
        return warn("the node cannot resolve its own name, which torchrun and Gloo use", observed, fixes=fixes)
    return fail(
        "torchrun's workers will hang looking for this node by name",
        observed,
        fixes=[*fixes, LaunchFlag("--local-addr", ip)],
    ).unless(is_uncertain)


@check("net.master", blame="job", after=["launch.master"], assumes=[MASTER])
def master(job: Job, paths: dict[str, Fact[Path]], runtime: Runtime, environment: Environment) -> Finding:
    """The master can be reached.

    A connection is opened and closed, and nothing is sent. Refused is normal before launch: the master answers
    and has not started listening. No route fails. Filtered, an unreachable host and an unresolvable name fail
    under Slurm, where the master is known to be up. Elsewhere they warn, since pods and their names appear
    minutes apart; only a name that is denied outright, outside any container or elastic job, fails.

    Why a failure is certain: the job makes the same connection to the same address, and cannot start without it
    (`torch/distributed/elastic/rendezvous`). Whatever a master that starts later could explain is a warning.
    """
    if not job.master:
        return skip("the job names no master")
    path = master_path(job, paths)
    if not isinstance(path, Path):
        return unknown(path[0])
    if path.outcome in ("open", "refused"):
        return ok(f"{job.master} is {path.outcome}" + ", as before any launch" * (path.outcome == "refused"))
    is_up = "SLURMD_NODENAME" in environment.variables and not path.lookup.temporary
    is_denied = path.outcome == "unresolvable" and not (path.lookup.temporary or runtime.contained or job.min_nodes)
    return fail(
        "this node will hang waiting for the master",
        f"{job.master}: {_meaning(path)}",
        "open, or refused until the master starts",
        fixes=[_mend(job.master, path)],
    ).unless(
        (job.rendezvous == "default" and "newer torchrun ignores the address on one node")
        or (not (is_up or is_denied or path.outcome == "no route") and "the master may not be up yet")
    )


@check("net.reach", blame="node")
def reach(job: Job, paths: dict[str, Fact[Path]]) -> Finding:
    """Each `--reach HOST:PORT` accepts a connection.

    Tells open, refused, filtered, no route and unresolvable apart. Refused warns, since the path itself may be
    open; the others fail.

    Why a failure is certain: you asked for this path, and the connection was really tried.
    """
    if not job.reach:
        return skip("no --reach was given")
    answers = {endpoint: paths.get(endpoint, Failed(f"{endpoint} was not probed")) for endpoint in job.reach}
    blocked = {each: path for each, path in answers.items() if isinstance(path, Path) and path.outcome != "open"}
    if not blocked:
        gaps = [path[0] for path in answers.values() if not isinstance(path, Path)]
        return unknown(joined(gaps)) if gaps else ok(f"open: {listed(job.reach)}")
    return fail(
        f"cannot connect to {listed(blocked)}",
        joined(f"{endpoint}: {_meaning(path)}" for endpoint, path in blocked.items()),
        "open",
        fixes=[together(_mend(endpoint, path) for endpoint, path in blocked.items())],
    ).unless(all(path.outcome == "refused" for path in blocked.values()))


@check("net.loop", blame="node", after=["net.nccl_interface", "net.gloo_interface"], assumes=[SETTINGS, UNCHANGED])
def loop(
    shape: Shape, nccl_loop: Fact[Loop], gloo_loop: Fact[Loop], firewall: Fact[Firewall], doubts: dict[str, str]
) -> Finding:
    """The node can connect to its own address.

    Even on one node, ranks find each other over TCP at the address that NCCL or Gloo picks. A firewall that lets
    in only 127.0.0.1 hangs them. preflight listens there on an ephemeral port, and connects.

    Why a failure is certain: the connection was really tried, at the address where every rank must reach the others
    (NCCL's `src/bootstrap.cc`, Gloo's `gloo/transport/tcp/device.cc`).
    """
    tried, variable = (nccl_loop, "NCCL") if shape.backend == "nccl" else (gloo_loop, "GLOO")
    if not isinstance(tried, Loop):
        return unknown(tried.failed) if isinstance(tried, Failed) else skip(tried.absent)
    if tried.outcome == "open":
        return ok(f"{tried.ip} is open to this node's own ranks")
    itself = Address("lo", tried.ip, 128 if is_ipv6(tried.ip) else 32)
    chain = fate(firewall, itself, tried.ip).dropped_by if isinstance(firewall, Firewall) else None
    guess = Advice("Let the node reach itself; with iptables, as root: iptables -I INPUT -i lo -j ACCEPT")
    fixes: list[Fix] = [_accept(chain, "iif lo") if chain else guess]
    if shape.nodes == 1 and not is_loopback(tried.ip):
        fixes.insert(0, SetVariable(f"{variable}_SOCKET_IFNAME", "lo"))
    return fail(
        "the ranks of this node will not reach each other", f"a listener on {tried.ip} is {tried.outcome}", fixes=fixes
    ).unless(doubts.get(shape.backend) or (shape.nodes * shape.ranks == 1 and "there may be only one rank"))


@check("net.proxy", blame="job")
def proxy(multi_node: Job, entry_script: EntryScript, environment: Environment) -> Finding:
    """A JAX or TensorFlow job reaches its coordinator without a web proxy.

    They coordinate over gRPC, which obeys `http_proxy` and ends in `Deadline Exceeded`. torch's store, NCCL and
    Gloo ignore proxy variables, so other jobs are not reported.
    """
    if "grpc" not in entry_script.uses:
        return skip("the entry script uses no gRPC")
    variables, host = environment.variables, multi_node.master_addr
    proxies = [name for name in ("grpc_proxy", "https_proxy", "http_proxy") if variables.get(name)]
    exempt = [each.strip() for each in variables.get("no_grpc_proxy", variables.get("no_proxy", "")).split(",") if each]
    if not proxies or any(not host or "/" in each or host.endswith(each) for each in exempt):
        return ok("no proxy stands in the way")
    return warn(
        'gRPC will ask the proxy for the coordinator: "Deadline Exceeded"',
        f"{listed(proxies)} is set, and no_proxy leaves out {host or 'the job'}",
        fixes=[Advice(f"unset {' '.join(proxies)}")],
    )


@check("net.firewall", blame="node", after=["net.nccl_interface", "net.loop"], predicts_paths=True)
def local_firewall(
    multi_node: Job,
    firewall: Firewall,
    shape: Shape,
    network: Network,
    sockets: Sockets,
    gloo: Fact[Gloo],
    paths: dict[str, Fact[Path]],
) -> Finding:
    """This node's firewall lets peers in on the ephemeral ports, and on the master's if it is the master.

    NCCL and Gloo listen on random ports, so a firewall that opens only the master's port hangs the job without
    a word. The nftables rules, those of iptables-nft, ufw and firewalld among them, are walked with a peer's
    first packet. Reading them needs CAP_NET_ADMIN. A warning, since the peers' addresses are not known here.
    """
    ips = gloo.ips if shape.backend == "gloo" and isinstance(gloo, Gloo) else ()
    chosen = [each for each in network.addresses if each.ip in ips] or [each for each in [sockets.bootstrap] if each]
    path = known(master_path(multi_node, paths))
    master_ip = path.lookup.ips[0] if path and path.lookup.ips else None
    low, high = firewall.ephemeral_ports
    fates = {(address, f"{low}-{high}"): fate(firewall, address, master_ip) for address in chosen}
    for address in (each for each in network.addresses if each.ip == master_ip):
        fates[address, str(multi_node.master_port)] = fate(firewall, address, master_ip, multi_node.master_port)
    if shut := [(*way, each.dropped_by) for way, each in fates.items() if each.dropped_by]:
        address, _, chain = shut[0]
        return warn(
            "the job's other nodes will hang connecting to this one",
            f"nftables chain {chain.family} {chain.table} {chain.name} blocks new TCP to {describe(address)}",
            f"ports {listed(dict.fromkeys(ports for _, ports, _ in shut))} open to the job's nodes",
            fixes=[together(_accept(chain, f"{_peers(each)} tcp dport {ports}") for each, ports, chain in shut)],
        )
    if firewall.legacy_tables:
        return unknown("iptables-legacy is in use")
    if not all(each.certain for each in fates.values()):
        return unknown("the rules depend on more than is modelled")
    return ok(f"no local rule drops ports {low}-{high}") if fates else skip("the job has no address to listen on")
