from preflight.facts import Failed
from preflight.facts.node import Runtime
from preflight.facts.rdma import Gid, Verbs, VerbsDevice
from preflight.facts.software import NetPlugin
from tests.checks.cases import case, table
from tests.kit import ETH0, HEALTHY, NO_GPUS, NONE, hca, hcas, network, node, roce

HIDDEN = hcas(hca("mlx5_0", "missing"), hca("mlx5_1", "missing"))
DOWN = {"state": "DOWN", "physical_state": "Polling"}
TEN = hcas(hca("mlx5_0"), hca("mlx5_1"), hca("mlx5_10"))
ROCE = hcas(roce("mlx5_0"))
EFA = hcas(hca("rdmap16s27", driver="efa", link_layer="Unknown"))
OFI = NetPlugin("/opt/libnccl-net.so", "ofi")
OLD = {"version": (2, 18, 3)}
CLOSED_MODULE = {"open_module": False}


def chosen(value):
    return {"NCCL_IB_HCA": value}


CASES = [
    case("rdma.devices", "fail", "docker", "--device=/dev/infiniband", **HIDDEN),
    case("rdma.devices", "fail", "unmarked container", "--device=/dev/infiniband", runtime=Runtime(), **HIDDEN),
    case("rdma.devices", "fail", "kubernetes", "rdma/", runtime=Runtime("kubernetes"), **HIDDEN),
    case("rdma.devices", "fail", "enroot", "MELLANOX_VISIBLE_DEVICES", runtime=Runtime("enroot"), **HIDDEN),
    case("rdma.devices", "fail", "apptainer", "--bind=/dev/infiniband", runtime=Runtime("apptainer"), **HIDDEN),
    case("rdma.devices", "fail", "no permission", "chmod", **hcas(hca("mlx5_0", "denied"))),
    case("rdma.devices", "fail", "HPC-X needs them too", net_plugin=NetPlugin("/p.so", "hpcx"), **HIDDEN),
    case(
        "rdma.devices", "fail", "only the host lists them", "the host has mlx5_0", rdma=NONE, verbs=NONE, host=HEALTHY
    ),
    case(
        "rdma.devices", "skip", "another machine's snapshot", rdma=NONE, verbs=NONE, host=node(machine={"boot_id": "b"})
    ),
    case(
        "rdma.devices", "warn", "unknown plugin", "chooses for itself", net_plugin=NetPlugin("/p.so", "other"), **HIDDEN
    ),
    case("rdma.devices", "warn", "gloo", **HIDDEN, **NO_GPUS),
    case("rdma.devices", "pass", "some passed on purpose", **hcas(hca("mlx5_0"), hca("mlx5_1", "missing"))),
    case(
        "rdma.devices",
        "warn",
        "a named one is missing",
        env=chosen("=mlx5_0,mlx5_1"),
        **hcas(hca("mlx5_0"), hca("mlx5_1", "missing")),
    ),
    case("rdma.devices", "skip", "one node", job={"nnodes": 1, "node_rank": 0}, **HIDDEN),
    case("rdma.devices", "skip", "TCP is meant", env={"NCCL_NET": "Socket"}, **HIDDEN),
    case("rdma.verbs", "fail", "no library", "libibverbs1", verbs=NONE),
    case("rdma.verbs", "fail", "no provider", "no provider", verbs=Verbs("/lib", ())),
    case("rdma.verbs", "fail", "does not open", "EIO", verbs=Verbs("/lib", (VerbsDevice("mlx5_0", "EIO"),))),
    case("rdma.verbs", "unknown", "hung", verbs=Failed("hung", hung=True)),
    case("rdma.registration", "fail", "refused", "EIO", verbs=Verbs("/lib", (VerbsDevice("mlx5_0", "", "EIO"),))),
    case("rdma.efa", "fail", "no plugin", "aws-ofi-nccl", **EFA),
    case(
        "rdma.efa",
        "fail",
        "no libfabric",
        "libfabric.so.1",
        net_plugin=OFI._replace(missing_libraries=("libfabric.so.1",)),
        **EFA,
    ),
    case("rdma.efa", "pass", "plugin", net_plugin=OFI, **EFA),
    case(
        "rdma.ports",
        "fail",
        "the one asked for",
        "DOWN (Polling)",
        env=chosen("mlx5_1"),
        **hcas(hca("mlx5_0"), hca("mlx5_1", **DOWN)),
    ),
    case("rdma.ports", "fail", "no subnet manager", "subnet manager", **hcas(hca("mlx5_0", state="INIT"))),
    case(
        "rdma.ports",
        "warn",
        "one of those asked for",
        env=chosen("mlx5_0,mlx5_1"),
        **hcas(hca("mlx5_0"), hca("mlx5_1", **DOWN)),
    ),
    case("rdma.ports", "warn", "never cabled", **hcas(hca("mlx5_0", **DOWN))),
    case("rdma.ports", "pass", "unused second port", env=chosen("mlx5"), **hcas(hca("mlx5_0"), hca("mlx5_1", **DOWN))),
    case("rdma.selection", "fail", "matches nothing", "unset NCCL_IB_HCA", env=chosen("mlx4")),
    case("rdma.selection", "fail", "wrong port", env=chosen("mlx5_0:2")),
    case("rdma.selection", "warn", "prefix", "NCCL_IB_HCA='=mlx5_1:1' ", env=chosen("mlx5_1"), **TEN),
    case("rdma.selection", "warn", "excluding prefix", "HCA=mlx5_0:1,mlx5_10:1 ", env=chosen("^mlx5_1"), **TEN),
    case("rdma.selection", "pass", "exact", env=chosen("=mlx5_1"), **TEN),
    case("rdma.selection", "pass", "both named", env=chosen("mlx5_1,mlx5_10"), **TEN),
    case("rdma.selection", "pass", "a prefix on purpose", env=chosen("mlx5"), **TEN),
    case("rdma.disabled", "warn", "left over", "unset NCCL_IB_DISABLE", env={"NCCL_IB_DISABLE": "1"}),
    case("rdma.link_layer", "warn", "mixed", "HCA=mlx5_0:1 ", **hcas(hca("mlx5_0"), roce("mlx5_1"))),
    case("rdma.link_layer", "pass", "management port", **hcas(hca("mlx5_0"), hca("mlx5_1"), roce("mlx5_2", gbps=100))),
    case("rdma.rate", "warn", "degraded", "200 Gb/s", **hcas(hca("mlx5_0"), hca("mlx5_1", gbps=200))),
    case("rdma.rate", "pass", "storage port", **hcas(hca("mlx5_0"), hca("mlx5_1"), hca("mlx5_2", gbps=200))),
    case("rdma.gid", "fail", "empty", "unset NCCL_IB_GID_INDEX", env={"NCCL_IB_GID_INDEX": "7"}, **ROCE),
    case("rdma.gid", "warn", "old default", "NCCL_IB_GID_INDEX=3", nccl_library=OLD, **ROCE),
    case("rdma.gid", "pass", "automatic", **ROCE),
    case("rdma.gid", "pass", "ignored on InfiniBand", env={"NCCL_IB_GID_INDEX": "3"}),
    case("rdma.mtu", "warn", "1500", "mtu 4200", network=network(ETH0._replace(mtu=1500)), **ROCE),
    case(
        "rdma.mtu",
        "pass",
        "4200 beside 9000",
        network=network(ETH0, ETH0._replace(interface="eth1", ip="10.1.0.2", mtu=4200)),
        **hcas(roce("mlx5_0"), roce("mlx5_1", "eth1")),
    ),
    case("rdma.gpudirect", "warn", "neither", "modprobe nvidia-peermem", gpu_kernel=CLOSED_MODULE),
    case(
        "rdma.gpudirect",
        "warn",
        "unrecognised",
        "Upgrade NCCL",
        gpu_kernel={**CLOSED_MODULE, "peer_memory": ("nvidia_peermem",)},
        nccl_library=OLD,
    ),
    case("rdma.gpudirect", "pass", "peermem", gpu_kernel={**CLOSED_MODULE, "peer_memory": ("nvidia_peermem",)}),
    case(
        "rdma.gid",
        "warn",
        "a slower port's",
        env={"NCCL_IB_GID_INDEX": "7"},
        **hcas(hca("mlx5_0"), roce("mlx5_1", gbps=25)),
    ),
    case(
        "rdma.gid",
        "pass",
        "a pod's index",
        env={"NCCL_IB_GID_INDEX": "5"},
        **hcas(roce("mlx5_0", gids=(Gid(5, "::ffff:10.0.0.2", 2, "eth0"),))),
    ),
    case("rdma.gid", "warn", "link-local", "link-local", env={"NCCL_IB_GID_INDEX": "1"}, **ROCE),
    case("rdma.gpudirect", "pass", "DMA-BUF", "DMA-BUF"),
    case("rdma.verbs", "pass", "no plugin, and only its own provider"),
    case("rdma.verbs", "warn", "installed on the way", verbs=NONE, job={"preceded_by": "a command"}),
]
test_case = table(CASES)
