from preflight.facts.gpu import GpuKernel
from preflight.facts.network import Address, Chain, Lookup, Match, OwnName, Port, Rule
from preflight.facts.node import Runtime
from preflight.facts.software import NcclTargets
from tests.checks.cases import case, table
from tests.kit import ETH0, HEALTHY, MASTER, NO_GPUS, NONE, gpu, gpus, network, path

ALONE = {"nnodes": 1, "node_rank": 0}
DOCKER0, ETH1 = Address("docker0", "172.17.0.1", 16), Address("eth1", "10.1.0.2", 24)
DOWN = Address("eno1", "10.9.0.2", 24, running=False)
DEBIAN_NAME = OwnName("n1", Lookup(("127.0.1.1",), "n1"), "127.0.1.1")
NO_NAME = OwnName("n1", Lookup((), error="Name or service not known"))
PROXY = {"https_proxy": "set"}
SLURM = {"SLURMD_NODENAME": "n1"}
LOOPBACK = {"master_addr": "127.0.0.1"}
C10D = {"rendezvous": "c10d", "node_rank": None}
TAKEN = {"29500": Port(True, "python (pid 7)")}
ONLY_MASTER_PORT = Chain("inet", "f", "in", "drop", (Rule((Match("port", ((29500, 29500),)),), "accept"),))
OWN_SUBNET = Rule((Match("source", ((0x0A000000, 0x0A0000FF),)),), "accept")


def ifname(value):
    return {"NCCL_SOCKET_IFNAME": value}


def reaching(outcome):
    return {"job": {"reach": ("db:80",)}, "paths": {**HEALTHY.paths, "db:80": path(outcome)}}


CASES = [
    case("net.nccl_interface", "fail", "no match", "export NCCL_SOCKET_IFNAME=eth0", env=ifname("ib0")),
    case("net.nccl_interface", "fail", "wildcard", env=ifname("eth*")),
    case("net.nccl_interface", "fail", "quotes", "export NCCL_SOCKET_IFNAME=eth0", env=ifname('"eth0"')),
    case("net.nccl_interface", "fail", "family", "unset NCCL_SOCKET_FAMILY", env={"NCCL_SOCKET_FAMILY": "AF_INET6"}),
    case(
        "net.nccl_interface",
        "fail",
        "comm id",
        "unset NCCL_COMM_ID",
        env={"NCCL_COMM_ID": "x:1"},
        nccl_targets=NcclTargets({}, {"x": Lookup(("10.5.0.1",))}),
    ),
    case("net.nccl_interface", "warn", "gloo job", env=ifname("ib0"), **NO_GPUS),
    case(
        "net.nccl_interface",
        "warn",
        "down, version unknown",
        env=ifname("eno1"),
        network=network(DOWN, ETH0),
        nccl_library=NONE,
    ),
    case("net.nccl_interface", "pass", "one of a list", env=ifname("ib,eth")),
    case("net.nccl_interface", "pass", "loopback on one node", env=ifname("lo"), job=ALONE),
    case("net.nccl_address", "fail", "lo let in", "loopback", env=ifname("^docker0")),
    case("net.nccl_address", "fail", "docker0", "container bridge", env=ifname("^lo"), network=network(DOCKER0, ETH0)),
    case("net.nccl_address", "fail", "down before 2.28", "is down", network=network(DOWN, ETH0)),
    case(
        "net.nccl_address", "pass", "down from 2.28", network=network(DOWN, ETH0), nccl_library={"version": (2, 28, 3)}
    ),
    case("net.nccl_address", "warn", "link-local", network=network(Address("usb0", "169.254.3.1", 16), ETH0)),
    case(
        "net.nccl_address",
        "warn",
        "other bridge",
        network=network(Address("cni0", "10.244.0.1", 24), ETH0),
        routing={"kinds": {"cni0": "bridge"}},
    ),
    case("net.nccl_address", "pass", "a bridge as the uplink", routing={"kinds": {"eth0": "bridge"}}),
    case("net.nccl_address", "pass", "docker0 merely exists", network=network(DOCKER0, ETH0)),
    case("net.nccl_address", "pass", "172.17 on a cloud VM", network=network(ETH0._replace(ip="172.17.0.4"))),
    case("net.nccl_route", "warn", "storage network", "IFNAME=eth0", network=network(ETH1, ETH0)),
    case("net.nccl_route", "skip", "IPoIB", network=network(ETH0, ETH1._replace(interface="ib0"))),
    case(
        "net.nccl_sockets",
        "warn",
        "stray veth",
        "link-local",
        rdma=NONE,
        network=network(ETH0, Address("veth1", "fe80::1", 64)),
    ),
    case("net.nccl_sockets", "pass", "two NICs", rdma=NONE, network=network(ETH0, ETH1)),
    case(
        "net.subnets", "warn", "shared", "ip rule add", rdma=NONE, network=network(ETH0, ETH1._replace(ip="10.0.0.3"))
    ),
    case(
        "net.subnets",
        "pass",
        "with rules",
        rdma=NONE,
        network=network(ETH0, ETH1._replace(ip="10.0.0.3")),
        routing={"policy_selectors": ("10.0.0.3/32",)},
    ),
    case("net.container", "warn", "default bridge", "--network=host", routing={"kinds": {"eth0": "veth"}}),
    case("net.container", "pass", "the host's own veth", routing={"kinds": {"eth0": "veth"}}, host=HEALTHY),
    case("net.container", "skip", "pod network", routing={"kinds": {"eth0": "veth"}}, runtime=Runtime("kubernetes")),
    case(
        "net.gloo_interface",
        "fail",
        "prefix",
        "export GLOO_SOCKET_IFNAME=eth0",
        env={"GLOO_SOCKET_IFNAME": "eth"},
        **NO_GPUS,
    ),
    case("net.gloo_interface", "fail", "one of a list", env={"GLOO_SOCKET_IFNAME": "eth0,ib0"}, **NO_GPUS),
    case("net.gloo_interface", "warn", "NCCL job", env={"GLOO_SOCKET_IFNAME": "^lo"}),
    case("net.gloo_interface", "pass", "exact", env={"GLOO_SOCKET_IFNAME": "eth0"}),
    case("net.gloo_address", "fail", "127.0.1.1", "GLOO_SOCKET_IFNAME=eth0", own_name=DEBIAN_NAME, **NO_GPUS),
    case(
        "net.gloo_address",
        "fail",
        "on the master",
        own_name=DEBIAN_NAME,
        job={"node_rank": 0},
        paths={MASTER: path("refused", "127.0.1.1")},
        **NO_GPUS,
    ),
    case("net.gloo_address", "warn", "one machine", own_name=DEBIAN_NAME, job={**LOOPBACK, "node_rank": 0}, **NO_GPUS),
    case("net.gloo_address", "warn", "NCCL job", own_name=DEBIAN_NAME),
    case("net.gloo_address", "pass", "mended", own_name=DEBIAN_NAME, env={"GLOO_SOCKET_IFNAME": "eth0"}, **NO_GPUS),
    case("net.gloo_address", "skip", "one node", own_name=DEBIAN_NAME, job=ALONE, **NO_GPUS),
    case(
        "net.hostname",
        "fail",
        "standalone",
        "127.0.0.1 n1",
        own_name=NO_NAME,
        job={**ALONE, "rendezvous": "standalone"},
    ),
    case(
        "net.hostname",
        "fail",
        "digits",
        "read as the address",
        own_name=OwnName("6841231", Lookup(("0.104.99.143",))),
        job=C10D,
    ),
    case("net.hostname", "warn", "static", own_name=NO_NAME),
    case(
        "net.hostname", "fail", "c10d asks first", "gaierror", own_name=NO_NAME, job={**C10D, "local_addr": "10.0.0.2"}
    ),
    case(
        "net.hostname",
        "warn",
        "local address given",
        own_name=NO_NAME,
        job={**C10D, "local_addr": "10.0.0.2", "is_host": False},
    ),
    case(
        "net.nccl_interface",
        "fail",
        "no address",
        "without one: ib0",
        env={"NCCL_SOCKET_IFNAME": "ib"},
        network={"without_address": ("ib0", "sit0")},
    ),
    case("net.master", "pass", "open", paths={MASTER: path("open", "10.0.0.1")}),
    case("net.master", "fail", "no route", "no route", paths={MASTER: path("no route", "10.0.0.1")}),
    case(
        "net.master",
        "fail",
        "filtered under Slurm",
        "filtered",
        paths={MASTER: path("filtered", "10.0.0.1")},
        env=SLURM,
    ),
    case("net.master", "warn", "an outcome of a later release", "odd", paths={MASTER: path("odd", "10.0.0.1")}),
    case("net.master", "warn", "filtered", "filtered", paths={MASTER: path("filtered", "10.0.0.1")}),
    case("net.master", "fail", "unresolvable", "unresolvable", paths={MASTER: path("unresolvable")}, runtime=Runtime()),
    case(
        "net.master", "warn", "a pod not yet named", paths={MASTER: path("unresolvable")}, runtime=Runtime("kubernetes")
    ),
    case("net.master", "unknown", "not probed", paths={}),
    case("net.reach", "pass", "open", **reaching("open")),
    case("net.reach", "warn", "refused", "refused", **reaching("refused")),
    *(case("net.reach", "fail", each, each, **reaching(each)) for each in ("filtered", "no route", "unresolvable")),
    case(
        "net.firewall",
        "warn",
        "master port only",
        "ip saddr 10.0.0.0/24 tcp dport 32768-60999",
        firewall={"chains": (ONLY_MASTER_PORT,)},
    ),
    case(
        "net.firewall", "pass", "subnet let in", firewall={"chains": (ONLY_MASTER_PORT._replace(rules=(OWN_SUBNET,)),)}
    ),
    case(
        "net.firewall",
        "unknown",
        "not modelled",
        firewall={"chains": (ONLY_MASTER_PORT._replace(rules=(Rule((Match("other"),), "accept"),)),)},
    ),
    case("launch.teardown", "warn", "never destroyed", entry_script={"destroys_group": False}),
    case("launch.command", "fail", "refused", "is not N", job={"refused": ("--nnodes='' is not N",)}),
    case("launch.ranks", "fail", "node rank", "0 to 1", job={"node_rank": 2}),
    case("launch.ranks", "fail", "rank", job={"rank": 8, "world_size": 8}),
    case("launch.ranks", "fail", "allocation", "--nnodes=2", job={"nnodes": 4, "allocated_slots": 2}),
    case("launch.ranks", "pass", "elastic", job={**C10D, "nnodes": 8, "min_nodes": 2, "allocated_slots": 2}),
    case("launch.gpus", "fail", "too many ranks", "--nproc-per-node=2", job={"nproc_per_node": "4"}),
    case(
        "launch.gpus", "fail", "accelerate", "--num_processes=4", job={"nproc_per_node": "4", "launcher": "accelerate"}
    ),
    case("launch.gpus", "fail", "too many tasks", job={"nproc_per_node": "4", "task_per_rank": True}),
    case(
        "launch.gpus",
        "pass",
        "bound tasks",
        job={"nproc_per_node": "8", "task_per_rank": True, "allocated_gpus": 8},
        **gpus(gpu(0)),
    ),
    case(
        "launch.gpus",
        "skip",
        "bound, total unknown",
        job={"nproc_per_node": "8", "task_per_rank": True},
        **gpus(gpu(0)),
    ),
    case("launch.gpus", "skip", "gloo", job={"nproc_per_node": "4", "backend": "gloo"}),
    case("launch.master", "fail", "loopback on a worker", "--master-addr", job=LOOPBACK),
    case("launch.master", "pass", "loopback on its host", job={**LOOPBACK, "node_rank": 0}),
    case("launch.master", "pass", "both nodes on one machine", job=LOOPBACK, ports=TAKEN),
    case("launch.master", "warn", "loopback under c10d", job={**LOOPBACK, **C10D}),
    case(
        "launch.master",
        "fail",
        "nobody hosts",
        "is_host=1",
        job=C10D,
        own_name=DEBIAN_NAME,
        paths={MASTER: path("refused", "10.0.0.2")},
    ),
    case(
        "launch.master",
        "pass",
        "told to host",
        job={**C10D, "is_host": True},
        own_name=DEBIAN_NAME,
        paths={MASTER: path("refused", "10.0.0.2")},
    ),
    case("launch.port", "fail", "static", "python (pid 7)", job={"node_rank": 0}, ports=TAKEN),
    case("launch.port", "pass", "free", job={"node_rank": 0}),
    case("launch.port", "skip", "a worker", ports=TAKEN),
    case("launch.port", "warn", "c10d", job=C10D, ports=TAKEN, paths={MASTER: path("open", "10.0.0.2")}),
    case("launch.port", "fail", "older torchrun", job={**ALONE, "rendezvous": "default"}, ports=TAKEN),
    case(
        "launch.port",
        "skip",
        "newer torchrun",
        job={**ALONE, "rendezvous": "default"},
        ports=TAKEN,
        torch={"picks_free_port": True},
    ),
    case("launch.port", "warn", "unseen torchrun", job={**ALONE, "rendezvous": "default"}, ports=TAKEN, torch=NONE),
    case(
        "launch.port", "skip", "torchrun's worker", job={"rendezvous": "env", "rank": 0, "is_host": False}, ports=TAKEN
    ),
    case("launch.ranks", "warn", "jobs of one node each", job={"allocated_slots": 1}),
    case("launch.port", "warn", "freed on the way", job={"node_rank": 0, "preceded_by": "a command"}, ports=TAKEN),
    case(
        "net.loop",
        "fail",
        "only 127.0.0.1 is let in",
        "NCCL_SOCKET_IFNAME=lo",
        job=ALONE,
        nccl_loop={"outcome": "filtered"},
    ),
    case("net.loop", "fail", "gloo", "-i lo -j ACCEPT", gloo_loop={"outcome": "refused"}, **NO_GPUS),
    case("net.loop", "pass", "only Gloo's address", gloo_loop={"outcome": "refused"}),
    case("net.proxy", "warn", "JAX", "unset https_proxy", env=PROXY, entry_script={"uses": ("grpc",)}),
    case("net.proxy", "pass", "exempt", env={**PROXY, "no_proxy": "localhost, n0"}, entry_script={"uses": ("grpc",)}),
    case("net.proxy", "skip", "torch", env={**PROXY, "UCX_TLS": "all"}),
    case(
        "net.nccl_interface",
        "warn",
        "the script sets it",
        "sets NCCL_SOCKET_IFNAME",
        env=ifname("ib0"),
        entry_script={"sets": ("NCCL_SOCKET_IFNAME",)},
    ),
    case(
        "net.nccl_interface", "warn", "a wrapper without a suffix", env=ifname("ib0"), entry_script={"is_shell": True}
    ),
    case(
        "net.nccl_interface",
        "fail",
        "a wrapper vouched for",
        env=ifname("ib0"),
        entry_script={"is_shell": True},
        job={"is_vouched_for": True},
    ),
    case(
        "net.gloo_address",
        "warn",
        "AMD",
        "RCCL",
        own_name=DEBIAN_NAME,
        **{**NO_GPUS, "gpu_kernel": GpuKernel(amd=True)},
    ),
    case(
        "net.nccl_address",
        "pass",
        "a veth as the uplink",
        network=network(ETH0._replace(interface="veth0")),
        routing={"to_master": ("veth0",)},
    ),
    case(
        "net.nccl_address",
        "pass",
        "a BGP host",
        env={"NCCL_COMM_ID": "n0:1"},
        nccl_targets=NcclTargets({}, {"n0": Lookup(("10.0.0.1",))}),
        network=network(ETH0._replace(interface="lo")),
    ),
    case("net.nccl_address", "warn", "a tunnel", network=network(Address("tunl0", "fe80::5", 64), ETH0)),
    case("net.master", "pass", "refused", "as before any launch"),
]
test_case = table(CASES)
