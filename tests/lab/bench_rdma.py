"""What the RDMA writes add to a meeting, on Soft-RoCE. All nodes share one emulated processor."""

import statistics

import pytest

from tests.lab.kit import Lab

ROUNDS = range(1, 8)


@pytest.fixture(scope="module")
def guest(installation):
    """One node comes last, as in any job, so that none of the time is its wait for the host to listen."""
    lab = Lab(installation)
    lab.boot(
        f""". $LAB/guest/rails.sh; port 1 1; port 2 1; sleep 1
        for round in $(seq {len(ROUNDS)}); do
            meet with$round- 2 1 n2:LATE=2; meet without$round- 2 1 n2:LATE=2 PREFLIGHT_SKIP=cluster.rdma
        done
        port 3 1; sleep 1
        in_switch_drop add s21; meet dropped 3 1 n3:LATE=2; in_switch_drop del s21
        black_hole 10.1.0.2 s21; meet black-hole 3 1 n3:LATE=2
        ip -n switch link set s21 arp off; ip neigh flush all; meet no-arp 3 1 n3:LATE=2"""
    )
    return lab


def seconds(lab, name):
    """From when the last node has checked itself until the last has the verdict."""
    entered, left = zip(*(map(float, line.split()) for line in (lab.out / f"{name}.times").read_text().splitlines()))
    return max(left) - max(entered)


def test_a_healthy_meeting_grows_by_half_a_second_at_most(guest):
    tested, skipped = (statistics.median(seconds(guest, f"{name}{n}-") for n in ROUNDS) for name in ("with", "without"))
    print(f"\n2 nodes: the meeting takes {tested:.2f} s with RDMA writes, and {skipped:.2f} s without")
    assert all(guest.report(f"with{n}-1").result("cluster.rdma")["status"] == "pass" for n in ROUNDS)
    assert tested - skipped <= 0.5


@pytest.mark.parametrize("fault", ["dropped", "black-hole", "no-arp"])
def test_a_dead_port_is_named_within_five_seconds(guest, fault):
    print(f"\n3 nodes, {fault}: {seconds(guest, fault):.1f} s")
    result = guest.report(f"{fault}1").result("cluster.rdma")
    assert (result["status"], result["nodes"]) == ("fail", ["n2"]) and seconds(guest, fault) <= 5
