from itertools import permutations

from preflight.engine.member import describe
from preflight.facts import Failed
from preflight.facts.cluster import UNTESTED, Attempt, Cluster, Gap, Rail, Trial
from preflight.facts.software import NetPlugin
from tests.checks.cases import case, table
from tests.kit import ETH0, NO_GPUS, NONE, hcas, network, node, roce


def member(number, env=None, clock=0.0, **changes):
    defaults = {"machine": {"hostname": f"n{number}"}, "network": network(ETH0._replace(ip=f"10.0.0.{number}"))}
    job = {"node_rank": number - 1, **changes.pop("job", {})}
    return describe(node(env, job=job, **{**defaults, **changes}))._replace(clock=clock)


def four(launching=False, **third):
    return Cluster((member(1), member(2), member(3, **third), member(4)), launching)


def paths(blocked, outcome="filtered", count=4, role="nccl", address=None):
    rails = [Rail(role, address or (f"n{at + 1}" if role == "name" else f"10.0.0.{at + 1}")) for at in range(count)]
    pairs = permutations(range(count), 2)
    attempts = tuple(Attempt(a, b, rails[b], outcome if blocked(a + 1, b + 1) else "ok") for a, b in pairs)
    return Cluster(four().members[:count], attempts=attempts)


def launching(cluster):
    return cluster._replace(launching=True)


def gloo_paths(blocked):
    cluster = paths(blocked, role="gloo")
    rails = {each.target: each.rail for each in cluster.attempts}
    members = (each._replace(backend="gloo", rails=(rails[at],)) for at, each in enumerate(cluster.members))
    return cluster._replace(members=tuple(members), launching=True)


def trials(whole=None, transports=("IB",) * 4, **with_third):
    ring = [Trial((a, (a + 1) % 4), "", ("IB", "IB"), 300) for a in range(4)]
    pairs = (trial._replace(**with_third) if 2 in trial.members else trial for trial in ring)
    return four()._replace(trials=(Trial((0, 1, 2, 3), "", transports, 300)._replace(**whole or {}), *pairs))


def gap(kind, launching, proof=False):
    return Cluster((member(1),), launching, Gap(kind, "seen", ("n2",), proof))


def two(**second):
    return Cluster((member(1), member(2, **second)))


HUNG = {"error": "no result", "gigabits": None}
OTHER_NAMES = {"NCCL_SOCKET_IFNAME": "eth", "NCCL_IB_GID_INDEX": "5", "NCCL_DEBUG": "INFO"}
SCRIPTED = {"prepared_by": "a shell script"}
HPCX = {"net_plugin": NetPlugin("/p.so", "hpcx")}
ROCE = hcas(roce("mlx5_0"))

CASES = [
    case("cluster.meeting", "pass", "all met", cluster=four()),
    case("cluster.meeting", "fail", "missing", nodes="n2", cluster=gap("missing", False)),
    case("cluster.meeting", "warn", "missing under run", cluster=gap("missing", True)),
    case("cluster.meeting", "fail", "proof under run", cluster=gap("unreached", True, proof=True)),
    case("cluster.meeting", "skip", "under way", cluster=gap("under way", True)),
    case("cluster.identity", "pass", "distinct", cluster=four()),
    case("cluster.identity", "fail", "rank", nodes="n1 n3", cluster=four(job={"node_rank": 0})),
    case(
        "cluster.identity",
        "fail",
        "host id",
        "unset NCCL_HOSTID",
        cluster=Cluster(tuple(member(n, {"NCCL_HOSTID": ""}) for n in (1, 2))),
    ),
    case("cluster.identity", "warn", "host name", cluster=four(machine={"hostname": "n1"})),
    case("cluster.drift", "pass", "names and indices", cluster=four(env=OTHER_NAMES)),
    case(
        "cluster.drift",
        "pass",
        "4200 beside 9000",
        cluster=Cluster((member(1, **ROCE), member(2, network=network(ETH0._replace(mtu=4200)), **ROCE))),
    ),
    case(
        "cluster.drift",
        "fail",
        "NCCL",
        "2.27.5 on n[1-2,4], 2.21.5 on n3",
        nodes="n3",
        cluster=four(nccl_library={"version": (2, 21, 5)}),
    ),
    case("cluster.drift", "warn", "NCCL's patch", cluster=four(nccl_library={"version": (2, 27, 7)})),
    case(
        "cluster.drift",
        "warn",
        "a guessed NCCL",
        cluster=four(nccl_library={"version": (2, 21, 5)}, python={"guessed": True}),
    ),
    case("cluster.drift", "fail", "transport", "Socket on n3", nodes="n3", cluster=four(rdma=NONE)),
    case("cluster.drift", "warn", "driver, in a tie", nodes="n1 n2", cluster=two(nvml={"driver_version": "570.26"})),
    case("cluster.drift", "warn", "a setting", "not set on n[1-2,4]", cluster=four(env={"NCCL_ALGO": "Ring"})),
    case("cluster.drift", "warn", "no GPUs", "gpu.count", nodes="n3", cluster=four(**NO_GPUS)),
    case("cluster.drift", "fail", "node count", "blame job", cluster=four(job={"nnodes": 3})),
    case("cluster.drift", "warn", "node count that the master overrules", cluster=four(True, job={"nnodes": 3})),
    case("cluster.clock", "pass", "seconds", cluster=four(clock=4.0)),
    case("cluster.clock", "warn", "minutes", "300 s behind", nodes="n3", cluster=four(clock=-300.0)),
    case("cluster.paths", "pass", "open", cluster=paths(lambda a, b: False)),
    case("cluster.paths", "fail", "inbound", "nobody reaches n3", nodes="n3", cluster=paths(lambda a, b: b == 3)),
    case("cluster.paths", "fail", "outbound", "n3 reaches nobody", nodes="n3", cluster=paths(lambda a, b: a == 3)),
    case("cluster.paths", "fail", "cut off", nodes="n3", cluster=paths(lambda a, b: 3 in (a, b))),
    case(
        "cluster.paths",
        "fail",
        "one way",
        "n2 does not reach n4",
        nodes="n2 n4",
        cluster=paths(lambda a, b: (a, b) == (2, 4)),
    ),
    case("cluster.paths", "fail", "two nodes", nodes="n1", cluster=paths(lambda a, b: b == 1, count=2)),
    case("cluster.paths", "fail", "MTU", "mtu 1500", cluster=paths(lambda a, b: True, "black hole")),
    case("cluster.paths", "warn", "Gloo's address", cluster=paths(lambda a, b: True, role="gloo")),
    case(
        "cluster.paths",
        "warn",
        "a rail of another subnet",
        cluster=paths(lambda a, b: True, role="socket1", address="10.9.0.1"),
    ),
    case("cluster.paths", "fail", "a shared rail", cluster=paths(lambda a, b: b == 2, role="socket1")),
    case("cluster.names", "pass", "resolve", cluster=paths(lambda a, b: False, role="name")),
    case(
        "cluster.names",
        "fail",
        "one resolver",
        nodes="n3",
        cluster=paths(lambda a, b: a == 3, "unresolvable", role="name"),
    ),
    case(
        "cluster.names",
        "fail",
        "nobody knows it",
        nodes="n1",
        cluster=paths(lambda a, b: b == 1, "unresolvable", role="name"),
    ),
    case("cluster.names", "warn", "not the master's", cluster=paths(lambda a, b: b == 4, "unresolvable", role="name")),
    case("cluster.all_reduce", "pass", "right", cluster=trials()),
    case("cluster.all_reduce", "fail", "one node hangs", nodes="n3", cluster=trials(HUNG, **HUNG)),
    case("cluster.rdma", "unknown", "without --deep", cluster=four()),
    case("cluster.rdma", "pass", "chosen", cluster=trials()),
    case("cluster.rdma", "fail", "fell back", nodes="n2", cluster=trials(transports=("IB", "Socket", "IB", "IB"))),
    case("cluster.drift", "warn", "a script may set the transport", cluster=four(rdma=NONE, job=SCRIPTED)),
    case(
        "cluster.drift",
        "pass",
        "an unseen plugin",
        cluster=Cluster((member(1, **HPCX), member(2, net_plugin=Failed("hung")))),
    ),
    case("cluster.drift", "fail", "a plugin on some", "nccl.plugin", nodes="n3", cluster=four(**HPCX)),
    case(
        "cluster.paths",
        "warn",
        "a script may choose the interface",
        cluster=paths(lambda a, b: True)._replace(members=four(job=SCRIPTED).members),
    ),
    case(
        "cluster.paths",
        "warn",
        "each node's own bridge",
        "NCCL_SOCKET_IFNAME=eth0",
        cluster=paths(lambda a, b: b == 1, role="socket1", address="10.0.0.2", count=2),
    ),
    case("cluster.paths", "fail", "a sidecar", "Istio", cluster=paths(lambda a, b: True, "intercepted")),
    case("cluster.names", "warn", "a slow name server", cluster=paths(lambda a, b: b == 1, "slow name", role="name")),
    case("cluster.paths", "fail", "Gloo calls downwards", cluster=gloo_paths(lambda a, b: b == 1)),
    case("cluster.paths", "warn", "Gloo never calls upwards", cluster=gloo_paths(lambda a, b: b == 4)),
    case("cluster.paths", "fail", "Gloo, both ways", cluster=gloo_paths(lambda a, b: {a, b} == {2, 4})),
    case("cluster.paths", "fail", "NCCL's root", cluster=launching(paths(lambda a, b: (a, b) == (1, 3)))),
    case("cluster.paths", "fail", "NCCL's ring", cluster=launching(paths(lambda a, b: b == 3))),
    case("cluster.paths", "warn", "a pair off the ring", cluster=launching(paths(lambda a, b: (a, b) == (2, 4)))),
    case("cluster.paths", "unknown", "not dialled", cluster=paths(lambda a, b: b == 3, UNTESTED)),
    case(
        "cluster.names",
        "fail",
        "back to itself",
        cluster=launching(paths(lambda a, b: b == 1, "loopback", role="name")),
    ),
    case("cluster.names", "warn", "a port under run", cluster=launching(paths(lambda a, b: b == 1, role="name"))),
    case("cluster.all_reduce", "warn", "a time-out under run", cluster=launching(trials(HUNG, **HUNG))),
    case("cluster.all_reduce", "fail", "a wrong sum", cluster=launching(trials({"error": "Error: the sum is wrong"}))),
    case("cluster.identity", "pass", "c10d ignores it", cluster=four(job={"node_rank": 0, "rendezvous": "c10d"})),
    case(
        "cluster.identity",
        "pass",
        "round-robin tasks",
        cluster=four(job={"node_rank": 0, "launcher": "mpi", "described_by": "variables"}),
    ),
    case(
        "cluster.drift",
        "warn",
        "c10d's node count",
        cluster=four(True, job={"nnodes": 3})._replace(gap=Gap("missing", "")),
    ),
]
test_case = table(CASES)
