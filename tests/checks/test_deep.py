from preflight.facts.speed import COPY, MULTIPLY, RDMA, TCP, Speed
from tests.checks.cases import case, table
from tests.checks.test_cluster import HUNG, four, trials

PORTS = tuple(Speed(f"n{number}", RDMA, "mlx5_0:1", 48e9, 48e9) for number in (1, 2, 4))
SLOW_PORT = Speed("n3", RDMA, "mlx5_0:1", 24e9, 48e9, is_slow=True)
GPUS = tuple(Speed("n1", MULTIPLY, f"GPU {number}", 6e14, 6e14) for number in range(3))
SLOW_GPU = Speed("n2", COPY, "GPU 5", 1e12, 2.5e12, is_slow=True)


def measured(*speeds, **more):
    return four()._replace(speeds=speeds, **more)


def without_torch(cluster, **every):
    return cluster._replace(trials=tuple(trial._replace(way="libnccl", **every) for trial in cluster.trials))


CASES = [
    case("cluster.bandwidth", "pass", "even", "384 Gb/s", cluster=measured(*PORTS, SLOW_GPU)),
    case(
        "cluster.bandwidth",
        "warn",
        "a port",
        "n3, mlx5_0:1: RDMA writes at 192 Gb/s",
        nodes="n3",
        cluster=measured(*PORTS, SLOW_PORT),
    ),
    case("cluster.bandwidth", "skip", "no median", "three", cluster=measured(Speed("n1", TCP, "eth0", 1e9))),
    case("cluster.bandwidth", "skip", "without --deep", "--deep", cluster=four()),
    case("cluster.bandwidth", "unknown", "a gap", "n3: why", cluster=measured(*PORTS, unmeasured={RDMA: "n3: why"})),
    case(
        "cluster.bandwidth",
        "unknown",
        "not measured again",
        cluster=measured(*PORTS, SLOW_PORT._replace(is_slow=False, is_unsettled=True)),
    ),
    case("cluster.gpu_speed", "pass", "even", "600 TFLOPS", cluster=measured(*GPUS, SLOW_PORT)),
    case("cluster.gpu_speed", "warn", "a GPU", "n2, GPU 5", nodes="n2", cluster=measured(*GPUS, SLOW_GPU)),
    case("cluster.all_reduce", "fail", "libnccl hangs on one", nodes="n3", cluster=without_torch(trials(HUNG, **HUNG))),
    case("cluster.all_reduce", "warn", "libnccl hangs on all", cluster=without_torch(trials(), **HUNG)),
]
test_case = table(CASES)
