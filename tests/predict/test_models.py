import pytest

from preflight.engine.judge import judge
from preflight.engine.resolver import Resolver
from preflight.facts.network import Address
from preflight.facts.rdma import Gid
from preflight.facts.software import ConfigFile, NcclFiles
from preflight.predict.cuda_versions import code_for
from preflight.predict.gids import chosen_slot
from preflight.predict.nccl_settings import Setting, Settings, strtoll
from preflight.text import MIB
from tests.kit import ETH0, gpu, gpus, hca, hcas, network, node, roce

OLD, NEW = (2, 18, 3), (2, 32, 7)


def plan(version, **changes):
    return judge(node(nccl_library={"version": version}, **changes)).plan


@pytest.mark.parametrize(
    ("setting", "old", "new"),
    [
        ("", "down0", "eth10"),
        ("e", "down0", "eth10"),
        ("eth1,eth0", "eth10", "eth10"),
        ("=eth1,eth0", "eth0", "eth0"),
        ("^docker", "lo", "lo"),
        ("^=lo,docker0,down0", "eth10", "eth10"),
        ("eth0:7", "eth0", "eth0"),
        ("down0", "down0", None),
        ("bogus, eth0", None, None),
        ("=^lo", None, None),
    ],
)
def test_the_bootstrap_interface(setting, old, new):
    names = ("docker0", "down0", "eth10", "eth0", "eth1")
    layout = network(*(Address(name, f"10.0.{n}.1", 24, name != "down0") for n, name in enumerate(names)))
    chosen = [plan(each, env={"NCCL_SOCKET_IFNAME": setting}, network=layout)["nccl_interface"] for each in (OLD, NEW)]
    assert chosen == [old, new]


def test_which_file_wins_depends_on_the_version():
    files = NcclFiles(*(ConfigFile(name, (f"NCCL_A={name}", "NCCL_A=later", "NCCL_B=1")) for name in NcclFiles._fields))

    def origins(version, **env):
        settings = plan(version, env=env, nccl_files=files)["nccl_settings"]
        return settings["NCCL_A"]["origin"], settings["NCCL_B"]["origin"]

    assert origins(OLD, NCCL_CONF_FILE="named") == ("passwd_home:1", "passwd_home:3")
    assert origins(NEW) == ("env_home:1", "env_home:3")
    assert origins(NEW, NCCL_CONF_FILE="named", NCCL_B="") == ("named:1", "the environment")


def test_numbers_are_read_as_c_reads_them():
    texts = ("true", "4M", "010", "0x10", "08", " -2", "", "9" * 30)
    assert [strtoll(text) for text in texts] == [0, 4, 8, 16, 0, -2, None, None]


def test_hcas_are_sorted_by_pci_address_from_2_29_7():
    devices = hcas(hca("mlx5_0", pci_path="/p/0000:9a:00.0"), hca("mlx5_1", pci_path="/p/0000:1a:00.0"))
    assert plan(OLD, **devices)["nccl_hcas"] == ["mlx5_0:1", "mlx5_1:1"]
    assert plan(NEW, **devices)["nccl_hcas"] == ["mlx5_1:1", "mlx5_0:1"]


def test_the_automatic_gid():
    def slot(port, version=NEW, **env):
        return chosen_slot(port, Settings({name: Setting(name, value) for name, value in env.items()}), version)

    port = roce("mlx5_0").ports[0]
    two_networks = port._replace(gids=(*port.gids, Gid(5, "::ffff:10.7.0.2", 2)))
    only_ipv6 = port._replace(gids=(*port.gids[:2], Gid(3, "fd00::2", 2)))
    assert (slot(port), slot(port, OLD), slot(port, NCCL_IB_ROCE_VERSION_NUM="1")) == (3, 0, 2)
    assert (slot(two_networks), slot(two_networks, NCCL_IB_ADDR_RANGE="10.7.0.0/16")) == (3, 5)
    assert (slot(only_ipv6), slot(only_ipv6, NCCL_IB_ADDR_FAMILY="AF_INET6")) == (0, 3)


@pytest.mark.parametrize(
    ("version", "nodes", "env", "least_mib"),
    [
        ((2, 21, 5), 1, {}, 56),
        ((2, 27, 5), 1, {}, 0),
        ((2, 27, 5), 2, {}, 32),
        ((2, 27, 5), 1, {"NCCL_CUMEM_ENABLE": "0"}, 252),
        ((2, 27, 5), 1, {"NCCL_P2P_DISABLE": "1", "NCCL_CUMEM_HOST_ENABLE": "0"}, 147),
        (NEW, 2, {}, 0),
    ],
)
def test_the_least_shm_of_eight_ranks(version, nodes, env, least_mib):
    job = {"nnodes": nodes, "nproc_per_node": "8"}
    snapshot = node(env, job=job, nccl_library={"version": version}, network=network(ETH0), **gpus(*map(gpu, range(8))))
    assert round(Resolver(snapshot).get("shm_need").least / MIB) == least_mib


@pytest.mark.parametrize(
    ("capability", "built", "code"),
    [
        ((8, 9), "sm_86", "cubin"),
        ((8, 0), "sm_86", None),
        ((9, 0), "sm_80", None),
        ((12, 0), "compute_90", "ptx"),
        ((10, 3), "sm_100a", None),
        ((10, 3), "sm_100f", "cubin"),
        ((12, 0), "compute_90a compute_100f", None),
    ],
)
def test_which_code_a_gpu_runs(capability, built, code):
    assert code_for(capability, built.split()) == code
