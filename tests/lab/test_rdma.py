"""Real writes between nodes on Soft-RoCE, with no torch. The guest boots once for all of these."""

import ctypes
import json
import subprocess

import pytest

from preflight.cluster.rdma import verbs
from tests.lab.kit import CACHE, Lab

STRUCTS = {
    "device": verbs.Device,
    "context": verbs.Context,
    "mr": verbs.Mr,
    "qp": verbs.Qp,
    "port_attr": verbs.PortAttr,
    "qp_init_attr": verbs.QpInitAttr,
    "ah_attr": verbs.AhAttr,
    "qp_attr": verbs.QpAttr,
    "sge": verbs.Sge,
    "send_wr": verbs.SendWr,
    "wc": verbs.Wc,
}
LIBRARYS_OWN = ("device", "context", "mr", "qp")
# the fields that lie in a nested struct, which preflight flattens
NESTED = {
    "context": dict.fromkeys(("poll_cq", "post_send"), "ops."),
    "qp_init_attr": dict.fromkeys(("max_send_wr", "max_recv_wr", "max_send_sge", "max_recv_sge"), "cap."),
    "ah_attr": dict.fromkeys(("dgid", "sgid_index", "hop_limit", "traffic_class"), "grh."),
    "send_wr": dict.fromkeys(("remote_addr", "rkey"), "wr.rdma."),
}
MASKS = {
    verbs.QPS_INIT: "STATE PKEY_INDEX PORT ACCESS_FLAGS",
    verbs.QPS_RTR: "STATE AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER",
    verbs.QPS_RTS: "STATE SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC",
}


def test_every_layout_and_constant_is_the_real_headers():
    assert set(STRUCTS.values()) == {each for each in vars(verbs).values() if hasattr(each, "_fields_")}
    claims = [f"IBV_{name} == {value}" for name, value in vars(verbs).items() if type(value) is int]
    claims += [f"(IBV_QP_{' | IBV_QP_'.join(MASKS[state].split())}) == {mask}" for state, mask in verbs.MASKS.items()]
    claims += [f"IBV_MTU_{128 << code} == {code}" for code in range(1, 6)]
    for name, struct in STRUCTS.items():
        if name not in LIBRARYS_OWN:
            # port_attr grows from release to release.
            claims.append(f"sizeof(struct ibv_{name}) {'<=' if name == 'port_attr' else '=='} {ctypes.sizeof(struct)}")
        for field in (field for field, _ in struct._fields_ if not field.startswith("_")):
            ours, path = getattr(struct, field), NESTED.get(name, {}).get(field, "") + field
            claims.append(f"offsetof(struct ibv_{name}, {path}) == {ours.offset}")
            claims.append(f"sizeof(((struct ibv_{name} *)0)->{path}) == {ours.size}")
    source = "#include <infiniband/verbs.h>\n" + "".join(f'_Static_assert({each}, "{each}");\n' for each in claims)
    command = ["cc", "-fsyntax-only", f"-I{CACHE}/verbs-headers/usr/include", "-xc", "-"]
    compiled = subprocess.run(command, input=source, capture_output=True, text=True)
    assert (compiled.returncode, compiled.stderr) == (0, "")


@pytest.fixture(scope="module")
def guest(installation):
    lab = Lab(installation)
    lab.boot(". $LAB/guest/rail_faults.sh")
    return lab


def outcomes(report):
    return {each["port"].removesuffix(":1"): each["outcome"] for each in report["cluster"]["rdma"]}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("healthy", id="one subnet and routed subnets, with a node that stands still for 3 s"),
        pytest.param("unusual", id="a small path MTU, link-local GIDs, and two subnets on one segment"),
    ],
)
def test_what_works_passes(guest, name):
    report = guest.report(f"{name}2")
    assert (guest.status(f"{name}2"), report.result("cluster.rdma")["status"]) == (0, "pass")
    assert list(outcomes(report).values()) == ["ok"] * 6


def test_the_data_crosses_the_switch(guest):
    assert [int(count) > 2 * 8192 for count in guest.output("crossed").split()] == [True, True]


@pytest.mark.parametrize(
    ("name", "nodes", "faults", "advice"),
    [
        (
            "lossy",
            "n2 n3",
            {"n3_1": "MTU black hole", "n2_2": "packets dropped"},
            ["on n3: ping -c 3 -M do -s 4128 -I e31 10.1.0.", "on n2: ib_write_bw -d n2_2 -i 1 -S 0 -x 1 --tclass=16"],
        ),
        (
            "stuck",
            "n1 n2",
            {
                **dict.fromkeys(("n1_1", "n2_1"), "no ARP answer"),
                **dict.fromkeys(("n1_2", "n2_2", "n1_4", "n2_4"), "packets dropped"),
                **dict.fromkeys(("n1_3", "n2_3"), "no route"),
                "n2_5": "wrong GID",
            },
            ["ping -c 3 -I e11 10.1.0.2", "UDP port 4791", "ip route get oif e13", "on n2: ibv_devinfo -v -d n2_5"],
        ),
        ("empty", "n2", {"n2_1": "empty GID"}, ["on n2: ibv_devinfo -v -d n2_1", "the right index is 1"]),
    ],
)
def test_each_fault_is_named(guest, name, nodes, faults, advice):
    report = guest.report(f"{name}2", "err" if name == "lossy" else "out")
    result = report.result("cluster.rdma")
    assert (guest.status(f"{name}2"), result["status"], result["nodes"]) == (1, "fail", nodes.split())
    assert {port: each for port, each in outcomes(report).items() if each not in ("ok", "untested")} == faults
    assert all(words in result["fixes"][0] for words in advice) and "started" not in guest.output(f"{name}2")


@pytest.mark.parametrize(("name", "reason"), [("memlock", "ibv_reg_mr failed"), ("unproven", "PREFLIGHT_TOKEN")])
def test_what_cannot_be_tried_is_unknown(guest, name, reason):
    result = guest.report(f"{name}1").result("cluster.rdma")
    assert (guest.status(f"{name}1"), result["status"]) == (0, "unknown") and reason in result["summary"]


def test_the_rate_is_that_of_the_bytes_that_arrive(guest):
    seen = json.loads(guest.output("pair"))
    # It wrote for half a second, and then waited for the last writes.
    assert 0 < seen["gigabits"] <= 8 * seen["bytes"] / 0.5 / 1e9


def test_nobody_writes_beyond_the_registered_pages(guest):
    assert "remote access error" in json.loads(guest.output("pair"))["beyond"]


def test_deep_times_the_writes_on_each_port(guest):
    speeds = guest.report("unusual1")["cluster"]["speeds"]
    assert sorted(each["part"] for each in speeds) == [f"n{node}_{rail}:1" for node in (1, 2) for rail in (1, 3, 4)]
    assert all(each["test"] == "rdma" and each["rate"] > 0 for each in speeds)
