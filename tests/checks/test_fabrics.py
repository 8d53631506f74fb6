"""Machines that people rent and buy: which of their RDMA ports are the fabric, and what losing the others means."""

import json
import re

import pytest

from preflight.engine.judge import judge
from preflight.engine.snapshots import load_snapshot
from preflight.facts import Failed
from preflight.facts.gpu import NvlinkFabric, Pci
from preflight.facts.network import Address
from preflight.facts.node import Limit, Shm
from preflight.facts.rdma import Gid, Verbs, VerbsDevice
from preflight.facts.site import History, Sample
from preflight.facts.software import NetPlugin
from preflight.predict.name_list import naming, parse
from preflight.probes.rdma.devices import read_rdma
from preflight.probes.root import Root
from preflight.text import MIB
from tests.kit import ETH0, NONE, gpu, gpus, hca, hcas, network, node, preflight, report, results, roce, shared, tree

FAMILIES = ("rdma", "nccl", "net", "ucx", "shm", "hugepages", "limits")
OFI = NetPlugin("/opt/libnccl-net.so", "ofi")
BLACKWELL = {"capability": (10, 0)}
TRAY = {**BLACKWELL, "fabric": NvlinkFabric(3, 0, True)}
ALONE = {"nnodes": 1, "node_rank": 0}


def infiniband(count, gbps, prefix="ib", **port):
    return [hca(f"mlx5_{prefix}{each}", gbps=gbps, **port) for each in range(count)]


def ethernet(count, gbps, prefix="mlx5_e", **port):
    return [roce(f"{prefix}{each}", gbps=gbps, **port) for each in range(count)]


def on_one_card(devices):
    return [each._replace(pci_path=f"/p/0000:05:00.{at}") for at, each in enumerate(devices)]


def on_own_cards(devices):
    return [each._replace(pci_path=f"/p/0000:0{at}:00.0") for at, each in enumerate(devices)]


def changed(devices, **port):
    return [each._replace(ports=(each.ports[0]._replace(**port),)) for each in devices]


def unplugged(devices):
    """As in real captures, where such a port no longer tells its rate."""
    return changed(devices, state="DOWN", physical_state="Polling", gbps=40, gids=None)


def hidden(devices):
    return [each._replace(access="missing") for each in devices]


def machine(count, devices, model=None, **changes):
    cards = (gpu(each, peers=tuple(set(range(count)) - {each}), **model or {}) for each in range(count))
    job = {"nproc_per_node": str(count), **changes.pop("job", {})}
    return node(**{**gpus(*cards), **hcas(*devices), "pci": Pci(()), "job": job, **changes})


def alarms(snapshot):
    return {id: each.status for id, each in results(snapshot).items() if each.is_problem and id.startswith(FAMILIES)}


def words(snapshot):
    return " ".join(each.summary for each in results(snapshot).values())


SWITCH_PORTS = infiniband(4, 100, "sw")
AZURE = ethernet(1, 100, "mlx5_an")
EFA = [hca(f"rdmap{each}", driver="efa", link_layer="Unknown", gbps=400) for each in range(8)]
# GPUs, their model, the fabric, and the other ports
SERVERS = {
    "Azure ND H100": (8, {}, infiniband(8, 400), AZURE),
    "Azure ND H100, adapters not renamed": (8, {}, infiniband(8, 400), ethernet(1, 100)),
    "DGX A100": (8, {}, infiniband(8, 200), ethernet(2, 200)),
    "DGX H100": (8, {}, infiniband(8, 400), ethernet(4, 100)),
    "DGX H100, three rates": (8, {}, infiniband(8, 400), ethernet(2, 200) + ethernet(1, 100, "m")),
    "H100 with RoCE": (8, {}, ethernet(8, 400), ethernet(4, 100, "m")),
    "HGX B200": (8, BLACKWELL, infiniband(8, 400), SWITCH_PORTS + ethernet(2, 100)),
    "HGX B200 with RoCE": (8, BLACKWELL, ethernet(8, 400), on_one_card(SWITCH_PORTS)),
    "InfiniBand storage": (8, {}, infiniband(8, 400), infiniband(2, 200, "s") + ethernet(2, 100)),
    "four fast ports in front": (8, {}, infiniband(8, 400), ethernet(4, 200)),
    "RoCE, four fast ports in front": (8, {}, ethernet(8, 400), ethernet(4, 200, "m")),
    "OCI H100": (8, {}, ethernet(16, 200), ethernet(2, 100, "m")),
    "OCI A100": (8, {}, ethernet(16, 100), ethernet(2, 50, "m")),
    "GCP A3 Ultra": (8, {}, ethernet(8, 400), []),
    "a DPU in front": (8, {}, infiniband(8, 400), ethernet(1, 200, "mlx5_bond_")),
    "bonded RoCE": (8, {}, ethernet(8, 200, "mlx5_bond_"), ethernet(1, 25)),
    "Broadcom RoCE": (8, {}, ethernet(8, 400, "bnxt_re", driver="bnxt_en"), ethernet(2, 25, "irdma", driver="ice")),
    "an adapter for two GPUs": (8, {}, infiniband(4, 200), ethernet(2, 25)),
    "four GPUs": (4, {}, infiniband(4, 200), ethernet(1, 25) + unplugged(ethernet(1, 25, "m"))),
}
SMALL_FABRICS = {
    "Azure NDv2": (8, {}, infiniband(1, 100), AZURE),
    "Omni-Path": (4, {}, [hca("hfi1_0", driver="hfi1", gbps=100)], []),
    "DGX Spark": (1, {}, ethernet(2, 200), unplugged(ethernet(2, 200, "m"))),
    "a pod's virtual function": (1, {}, ethernet(1, 200, interface="net1"), []),
    "Soft-RoCE": (2, {}, ethernet(1, 10, driver="rxe"), []),
    "one port on a network of its own": (4, {}, ethernet(1, 100, interface="ens1"), []),
    "Intel cards on networks of their own": (8, {}, ethernet(8, 100, "irdma", driver="ice", interface="ens1"), []),
    "second ports unplugged": (8, {}, infiniband(8, 200), unplugged(infiniband(8, 200, "x"))),
}
ORDINARY = {
    "ConnectX at 25": ethernet(2, 25),
    "ConnectX at 100": ethernet(1, 100),
    "both ports at 100": ethernet(2, 100),
    "a slow storage port": ethernet(1, 50, interface="ens1"),
    "an Intel storage port": ethernet(1, 100, "irdma", driver="ice", interface="ens1"),
    "a port without an address": ethernet(1, 100, gids=(Gid(0, "fe80::1", 2, "ens1"),)),
    "a virtual machine's only port": ethernet(1, 200),
    "a DPU's bond": ethernet(1, 200, "mlx5_bond_"),
    "Intel": ethernet(4, 100, "irdma", driver="ice"),
    "Broadcom": ethernet(1, 10, "bnxt_re", driver="bnxt_en") + unplugged(ethernet(3, 10, "bnxt_re1")),
    "MANA": ethernet(1, 200, "mana_", driver="mana"),
    "Azure": AZURE,
}
LOW_MEMLOCK = {"memlock": Limit(8 * MIB, 8 * MIB)}


@pytest.mark.parametrize("name", [*SERVERS, *SMALL_FABRICS])
def test_only_the_loss_of_the_fabric_fails(name):
    count, model, fabric, others = {**SERVERS, **SMALL_FABRICS}[name]
    assert alarms(machine(count, fabric + others, model)) == {}
    assert alarms(machine(count, fabric + hidden(others), model)) == {}
    assert alarms(machine(count, fabric + unplugged(others), model)) == {}
    assert alarms(machine(count, hidden(fabric + others), model)) == {"rdma.devices": "fail"}
    assert alarms(machine(count, hidden(fabric) + others, model))["rdma.devices"] == "fail"
    assert alarms(machine(count, fabric + others, model, verbs=NONE)) == {"rdma.verbs": "fail"}
    assert alarms(machine(count, fabric + others, model, env={"NCCL_IB_HCA": "qib"})) == {"rdma.selection": "fail"}


@pytest.mark.parametrize("name", SERVERS)
def test_a_server_whose_compute_ports_are_all_down_fails(name):
    count, model, fabric, others = SERVERS[name]
    snapshot = machine(count, unplugged(fabric) + others, model)
    assert alarms(snapshot) == {"rdma.ports": "fail"}
    assert ("TCP" in results(snapshot)["rdma.ports"].summary) == (not others)
    assert alarms(machine(count, unplugged(fabric) + others, model, job=ALONE)) == {}


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        (infiniband(7, 400) + unplugged(infiniband(1, 400, "x")), {"rdma.ports": "warn"}),
        (infiniband(2, 400) + unplugged(infiniband(6, 400, "x")), {"rdma.ports": "warn"}),
        (infiniband(7, 400) + infiniband(1, 200, "x") + ethernet(4, 100), {"rdma.rate": "warn"}),
        (infiniband(4, 400) + infiniband(4, 200, "x"), {"rdma.rate": "warn"}),
        (infiniband(8, 400, state="INIT") + ethernet(4, 100), {"rdma.ports": "fail"}),
        (infiniband(8, 400) + infiniband(2, 400, "x", state="INIT"), {}),
        (unplugged(infiniband(1, 100)) + ethernet(1, 25), {"rdma.ports": "warn"}),
        (infiniband(4, 400) + unplugged(infiniband(4, 400, "x")), {"rdma.ports": "warn"}),
        (infiniband(3, 400) + unplugged(infiniband(1, 400, "x")), {"rdma.ports": "warn"}),
        (infiniband(4, 400) + unplugged(infiniband(2, 400, "x")), {}),
        (infiniband(2, 400) + infiniband(2, 100, "x"), {"rdma.rate": "warn"}),
        (infiniband(4, 400) + infiniband(2, 100, "x"), {}),
        (ethernet(2, 200, interface="ens1") + ethernet(2, 25, "m"), {}),
        (changed(infiniband(8, 400), state="DOWN") + infiniband(2, 400, "s"), {"rdma.ports": "fail"}),
        (infiniband(8, 400, state="INIT") + infiniband(2, 400, "s"), {"rdma.ports": "fail"}),
        (unplugged(ethernet(8, 400)) + ethernet(2, 400, "m"), {"rdma.ports": "fail"}),
        (on_own_cards(unplugged(ethernet(4, 200))) + ethernet(1, 100, "m"), {"rdma.ports": "fail"}),
        (unplugged(ethernet(4, 200)) + ethernet(1, 100, "m"), {"rdma.ports": "warn"}),
        (on_one_card(unplugged(ethernet(4, 25))) + ethernet(1, 25, "m"), {}),
        (hidden(ethernet(2, 200)), {"rdma.devices": "warn"}),
        (hidden(ethernet(1, 100, interface="ens1")), {"rdma.devices": "warn"}),
        (infiniband(2, 400, "vf") + hidden(infiniband(8, 400)), {}),
    ],
)
def test_part_of_a_fabric(devices, expected):
    assert alarms(machine(8, devices)) == expected


@pytest.mark.parametrize("count", [1, 2, 4, 8])
@pytest.mark.parametrize("name", ORDINARY)
def test_losing_an_ordinary_card_never_fails(name, count):
    card = ORDINARY[name]
    for snapshot in (
        machine(count, hidden(card), limits=LOW_MEMLOCK),
        machine(count, card, verbs=NONE, limits=LOW_MEMLOCK),
        machine(count, card, verbs=Verbs("/lib", ()), limits=LOW_MEMLOCK),
        machine(count, card, env={"NCCL_IB_HCA": "mlx5_ib"}),
        machine(count, on_one_card(unplugged(card))),
    ):
        assert set(alarms(snapshot).values()) <= (set() if name in ("MANA", "Azure") else {"warn"})
    assert alarms(machine(count, card, env={"NCCL_IB_DISABLE": "1"})) == {}
    inside = results(machine(count, [], rdma=NONE, verbs=NONE), machine(count, card))
    assert inside["rdma.devices"].status != "fail"


def test_the_host_shows_a_fabric_whose_addresses_the_container_cannot_see():
    for interface, expected in (("ens1", "fail"), ("eth0", "warn")):
        ports = ethernet(2, 200, interface=interface)
        inside = machine(8, hidden(changed(ports, gids=None)))
        assert results(inside, machine(8, ports))["rdma.devices"].status == expected


def test_an_ordinary_card_that_the_job_insists_on_is_its_fabric():
    card = hidden(ethernet(1, 25))
    assert alarms(machine(2, card, env={"NCCL_IB_HCA": "mlx5_e0"})) == {"rdma.devices": "fail"}
    assert alarms(machine(2, card, env={"NCCL_NET": "IB"})) == {"rdma.devices": "fail"}


def test_a_job_that_insists_on_infiniband_is_told_what_it_lacks():
    insists = {"env": {"NCCL_NET": "IB"}, "gpu_kernel": {"imex_channels": True}}
    tray = machine(4, hidden(infiniband(4, 400)), TRAY, **insists)
    assert alarms(tray) == {"rdma.devices": "fail"}
    result = results(tray)["rdma.devices"]
    assert "will not start" in result.summary and result.fixes[-1].name == "NCCL_NET"
    assert alarms(machine(2, ethernet(1, 25), verbs=NONE, **insists)) == {"rdma.verbs": "fail"}
    assert alarms(machine(4, unplugged(infiniband(4, 400)), TRAY, **insists)) == {"rdma.ports": "fail"}


def test_the_ports_that_manage_nvswitches():
    assert alarms(machine(8, hidden(SWITCH_PORTS), BLACKWELL)) == {}
    assert alarms(machine(8, changed(SWITCH_PORTS, state="INIT"), BLACKWELL)) == {}
    assert "lead to no other node" in results(machine(8, SWITCH_PORTS, BLACKWELL))["rdma.ports"].summary
    assert alarms(machine(8, hidden(SWITCH_PORTS))) == {"rdma.devices": "fail"}
    assert alarms(machine(8, hidden(on_own_cards(SWITCH_PORTS)), BLACKWELL)) == {"rdma.devices": "fail"}
    first, *rest = on_one_card(hidden(SWITCH_PORTS))
    assert alarms(machine(8, [first._replace(manages_switches=True), *rest])) == {}


def test_efa_beside_the_ports_that_manage_nvswitches():
    assert alarms(machine(8, EFA + SWITCH_PORTS, BLACKWELL, net_plugin=OFI)) == {}
    assert alarms(machine(8, EFA + SWITCH_PORTS, BLACKWELL, net_plugin=OFI, env={"NCCL_IB_DISABLE": "1"})) == {}
    assert alarms(machine(8, EFA + SWITCH_PORTS, BLACKWELL)) == {"rdma.efa": "fail"}
    assert alarms(machine(8, hidden(EFA) + SWITCH_PORTS, BLACKWELL, net_plugin=OFI)) == {"rdma.devices": "fail"}


@pytest.mark.parametrize("devices", [hidden(infiniband(4, 400)), unplugged(infiniband(4, 400)), EFA])
def test_an_nvlink_domain_may_need_no_adapter(devices):
    joined = machine(4, devices, TRAY, gpu_kernel={"imex_channels": True})
    assert set(alarms(joined).values()) == {"warn"}
    assert "to TCP" not in words(joined) and judge(joined).plan["nccl_transport"] is None
    assert "fail" in alarms(machine(4, devices, TRAY)).values()
    for nodes, is_too_large in ((18, False), (19, True)):
        large = machine(4, devices, TRAY, gpu_kernel={"imex_channels": True}, job={"nnodes": nodes})
        assert ("fail" in alarms(large).values()) == is_too_large
    switched_off = machine(4, devices, TRAY, gpu_kernel={"imex_channels": True}, env={"NCCL_MNNVL_ENABLE": "0"})
    assert "fail" in alarms(switched_off).values()


@pytest.mark.parametrize("plugin", [OFI, NetPlugin("/p.so", "other"), Failed("it is in the image")])
@pytest.mark.parametrize("devices", [[], hidden(ethernet(1, 25))])
def test_tcp_is_not_claimed_of_a_plugin_that_was_not_examined(plugin, devices):
    snapshot = machine(4, devices, net_plugin=plugin)
    assert judge(snapshot).plan["nccl_transport"] in ("Plugin", None)
    assert "to TCP" not in words(snapshot) and "fail" not in alarms(snapshot).values()
    assert judge(machine(4, devices)).plan["nccl_transport"] == "Socket"


@pytest.mark.parametrize("env", [{}, {"NCCL_IB_DISABLE": "1"}])
def test_a_plugin_that_was_not_examined_may_drive_efa(env):
    snapshot = machine(8, EFA, net_plugin=Failed("it is in the image"), env=env)
    assert alarms(snapshot) == {} and judge(snapshot).plan["nccl_transport"] is None
    assert "to TCP" in words(machine(8, hidden(EFA), net_plugin=Failed("it is in the image")))
    assert alarms(machine(8, EFA, net_plugin=OFI, env=env, limits=LOW_MEMLOCK)).keys() == {"limits.memlock"}


def test_an_image_with_the_plugin_for_efa_still_needs_infiniband():
    assert alarms(machine(8, hidden(infiniband(8, 400)), net_plugin=OFI)) == {"rdma.devices": "fail"}


def test_tcp_is_not_claimed_of_one_node():
    snapshot = machine(2, [], job=ALONE)
    assert not re.search("TCP|Socket", words(snapshot))


def test_a_port_that_no_rank_needs_stops_no_job():
    ports = ethernet(7, 400) + ethernet(1, 400, "x", gids=())
    assert alarms(machine(8, ports)) == {"rdma.gid": "fail"}
    assert alarms(machine(8, ports, job={"nproc_per_node": "1"})) == {"rdma.gid": "warn"}
    ports = infiniband(8, 400) + ethernet(1, 100)
    for broken, ranks, expected in ((0, "8", "fail"), (0, "1", "warn"), (8, "8", "pass")):
        tried = tuple(VerbsDevice(each.name, "", "EIO" * (at == broken)) for at, each in enumerate(ports))
        snapshot = machine(8, ports, verbs=Verbs("/lib", tried), job={"nproc_per_node": ranks})
        assert results(snapshot)["rdma.registration"].status == expected


def test_a_small_shm_that_nccl_is_seen_to_fit_in_only_warns():
    small = {"shm": Shm(64 * MIB, 64 * MIB), "job": ALONE}
    assert alarms(machine(8, [], **small)) == {"shm.size": "warn"}
    assert alarms(machine(8, [], **small, env={"NCCL_RUNTIME_CONNECT": "0"})) == {"shm.size": "fail"}
    assert alarms(machine(8, [], **small, nccl_library=NONE)) == {"shm.size": "fail"}
    assert alarms(machine(8, [], job=ALONE, shm={"write_error": "Read-only"})) == {"shm.writable": "warn"}


@pytest.mark.parametrize("name", [name for name, (*_, others) in SERVERS.items() if others])
def test_only_a_port_of_the_fabric_drains(name):
    count, model, fabric, others = SERVERS[name]
    were_active = tuple(f"{each.name}:1" for each in fabric + others if each.ports[0].state == "ACTIVE")

    def judged(id, devices, port="", counter=""):
        samples = tuple(Sample(600.0 * at, {f"{port}:1": {counter: 500 * at}}) for at in range(2))
        return results(machine(count, devices, model, history=History(count, were_active, samples)))[id].status

    assert judged("node.lost", fabric + unplugged(others)) == "warn"
    assert judged("node.lost", unplugged(fabric[:1]) + fabric[1:] + others) == "fail"
    assert judged("node.lost", fabric[1:] + others) == "fail"
    for id, counter in (("rdma.flaps", "link_downed"), ("rdma.errors", "symbol_error")):
        assert judged(id, fabric + others, fabric[0].name, counter) == "fail"
        assert judged(id, fabric + others, others[0].name, counter) == "warn"


def test_the_probe_reads_the_marks(tmp_path):
    files = {"sys/class/infiniband/rxe0/parent": "eth0\n"}
    for name, keyword in (("mlx5_0", b"SMDL=SW_MNG"), ("mlx5_1", b"MODL=CX755106A")):
        folder = f"sys/class/infiniband/{name}"
        files[f"{folder}/device/vpd"] = b"\x82\x04\x00name\x90\xff\x00VA\x20MLX:MN=MLNX:" + keyword + b"\x00\x78"
        files |= {f"{folder}/ports/1/link_layer": "InfiniBand\n", f"{folder}/ports/1/rate": "100 Gb/sec (2X HDR)\n"}
    devices = read_rdma(Root(str(tree(tmp_path, files)))).devices
    assert [(each.manages_switches, each.driver) for each in devices] == [(True, ""), (False, ""), (False, "rxe")]


@pytest.mark.parametrize(
    ("wanted", "present", "value"),
    [
        (["eth0"], ["lo", "eth0", "eth1"], "eth0"),
        (["eth1"], ["eth1", "eth10"], "=eth1"),
        (["eth1", "eth10"], ["eth1", "eth10"], "eth1,eth10"),
        (["e"], ["lo", "e"], "=e"),
    ],
)
def test_a_fix_is_exact_only_where_it_must_be(wanted, present, value):
    assert naming(wanted, present) == value
    assert list(filter(parse(value, 16, (2, 27, 5)).selects, present)) == wanted


def test_a_vlan_makes_the_fix_exact():
    snapshot = node({"NCCL_SOCKET_IFNAME": "ib0"}, network=network(ETH0, Address("eth0.7", "10.7.0.2", 24)))
    assert results(snapshot)["net.nccl_interface"].fixes[0].value == "=eth0"


def test_real_port_lists():
    for file in sorted(shared("data/ibstat").glob("ibstat.47*")):
        pattern = r"CA '(\w+)'.*?\sState: (\w+).*?Rate: (\d+).*?Link layer: (\w+)"
        devices = [
            (hca if layer == "InfiniBand" else roce)(name, state=state.upper(), gbps=int(rate))
            for name, state, rate, layer in re.findall(pattern, file.read_text(), re.DOTALL)
        ]
        lacks_two = file.name.endswith("1") and "some.down" in file.name
        assert len(devices) > 8
        assert alarms(machine(8, devices)) == ({"rdma.ports": "warn"} if lacks_two else {}), file.name
        assert alarms(machine(8, hidden(devices)))["rdma.devices"] == "fail"


ANSWERS = {
    "gb200-nvlink-only-pod": {"rdma.devices": ("warn", "--device=/dev/infiniband")},
    "hgx-b200-compute-ports-all-down": {"rdma.ports": ("fail", "cable")},
}


def test_the_shared_machines():
    files = sorted(shared("cases/machines").glob("*.json"))
    assert ANSWERS.keys() < {file.stem for file in files}
    for file in files:
        found = judge(load_snapshot(str(file)))
        problems = {each.id: each for each in found.results if each.is_problem and each.id.startswith(FAMILIES)}
        assert problems.keys() == ANSWERS.get(file.stem, {}).keys(), file.name
        for id, (status, advice) in ANSWERS.get(file.stem, {}).items():
            result = report("--snapshot", file).result(id)
            assert result["status"] == status and advice in result["fixes"][0]


@pytest.mark.parametrize(
    ("name", "is_tcp"),
    [
        ("azure-nc-container", True),
        ("slingshot-ofi-without-nccl-net", False),
        ("gb200-nvlink-only-pod", False),
        ("host-efa", False),
        ("laptop", False),
    ],
)
def test_the_text_says_tcp_only_where_it_is_used(name, is_tcp):
    text = preflight("check", "--snapshot", shared(f"cases/machines/{name}.json")).stdout
    assert "NCCL will" in text and ("TCP" in text) == is_tcp


def test_mpi_over_tcp_is_sound():
    host, manifest = shared("cases/machines/host-ib.json"), shared("cases/manifests/mpi-ucx-tcp.yaml")
    found = json.loads(preflight("container", "--format", "json", "--host", host, "--file", manifest).stdout)
    assert {each["status"] for each in found["results"] if each["id"].startswith("ucx.")} <= {"pass", "skip", "unknown"}
