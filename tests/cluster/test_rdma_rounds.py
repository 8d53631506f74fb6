"""Who meets whom, and who is named, on a simulated fabric."""

import random

import pytest

from preflight.cluster.messages import Done, Open, Step, Verify
from preflight.cluster.sharing import as_result, share
from preflight.facts.rails import BLACK_HOLE, CORRUPTED, DROPPED, NO_ARP, NO_ROUTE, OK, WRONG_GID
from preflight.predict.rails import Rails
from tests.cluster.fabric import Fabric, dead, members, port


def verdict(result):
    return " ".join([result.status, *result.nodes])


def infiniband(node, rail):
    return port(node, rail, is_roce=False, gid=f"fe80::{node + 1}:{rail}", subnet="", interface="", partition_index=2)


def routed(node, rail):
    return port(node, rail, subnet=f"10.{rail}.0.{node + 1}/32")


@pytest.mark.parametrize("nodes", [2, 3, 4, 9])
def test_a_healthy_fabric_takes_one_round_in_which_each_port_meets_two_on_its_rail(nodes):
    fabric = Fabric(members(nodes, 4))
    assert verdict(fabric.meet()) == "pass"
    assert {(each.round, each.link[0][1] == each.link[1][1]) for each in fabric.writes} == {(0, True)}
    assert set(fabric.pairs.values()) == {4 * min(2, nodes - 1)}


def test_two_bad_ports_among_1024_nodes_are_named_and_the_work_for_a_node_has_the_same_bound_as_among_8():
    small, large = Fabric(members(8, 8), dead((1, 2), (5, 7))), Fabric(members(1024, 8), dead((100, 2), (1023, 7)))
    assert verdict(small.meet()) == "fail n1 n5"
    result = large.meet()
    assert verdict(result) == "fail n100 n1023"
    assert "mlx5_2:1 of n100 " in result.observed and "mlx5_7:1 of n1023 " in result.observed
    assert set(Rails(large.members).faults(large.writes)) == {(100, 2), (1023, 7)}
    # two partners on each of 8 rails, and two more for each bad port
    assert max(*large.pairs.values(), *small.pairs.values()) <= 20


def test_the_few_good_ports_of_a_rail_are_not_swamped():
    fabric = Fabric(members(200, 1), dead(*((node, 0) for node in range(2, 200))))
    assert verdict(fabric.meet()).startswith("fail") and max(fabric.pairs.values()) < 30
    assert not {(0, 0), (1, 0)} & Rails(fabric.members).faults(fabric.writes).keys()


@pytest.mark.parametrize("seed", range(60))
def test_exactly_the_dead_ports_are_named_while_most_of_a_rail_works(seed):
    chance = random.Random(seed)
    nodes = chance.randint(3, 14)
    bad = {(node, rail) for rail in range(3) for node in chance.sample(range(nodes), chance.randint(0, nodes // 2))}
    fabric = Fabric(members(nodes, 3, chance.choice([port, infiniband, routed])), dead(*bad))
    assert fabric.meet().status == ("fail" if bad else "pass")
    faults = Rails(fabric.members).faults(fabric.writes)
    assert {end: fault.is_singled_out for end, fault in faults.items()} == dict.fromkeys(bad, True)


@pytest.mark.parametrize(
    ("ports", "outcome", "summary", "advice"),
    [
        (port, DROPPED, "transport retry counter exceeded", "on n2: ib_write_bw -d mlx5_1 -i 1 -S 0 -x 3 --tclass=0 n"),
        (port, NO_ARP, "ARP gets no answer", "on n2: ping -c 3 -I eth1 10.1.0."),
        (port, NO_ROUTE, "has no route", "on n2: ip route get oif eth1 10.1.0."),
        (port, BLACK_HOLE, "MTU black hole", "ip link set eth1 mtu 1500"),
        (port, WRONG_GID, "a GID index is wrong", "on n2: ibv_devinfo -v -d mlx5_1"),
        (port, CORRUPTED, "arrive changed", "with n2"),
        (infiniband, DROPPED, "packets are dropped", "on n2: ib_write_bw -d mlx5_1 -i 1 -S 0 --pkey_index=2 n"),
        (infiniband, BLACK_HOLE, "MTU black hole", "with their MTU"),
    ],
)
def test_each_fault_has_its_words_and_a_fix_that_reaches_the_other_nodes(ports, outcome, summary, advice):
    (result,) = map(as_result, share([Fabric(members(4, 2, ports), dead((2, 1), outcome=outcome)).meet()]))
    assert verdict(result) == "fail n2" and summary in result.summary and advice in result.fixes[0].text
    assert result.observed.startswith("mlx5_1:1 of n2")


@pytest.mark.parametrize(
    ("ports", "outcome", "launching", "expected"),
    [
        (port, DROPPED, True, "warn n0 n1"),
        (port, DROPPED, False, "fail n0 n1"),
        (infiniband, DROPPED, False, "warn n0 n1"),
        (port, BLACK_HOLE, True, "fail n0 n1"),
    ],
)
def test_two_nodes_cannot_single_out_a_port(ports, outcome, launching, expected):
    assert verdict(Fabric(members(2, 2, ports), dead((1, 1), outcome=outcome)).meet(launching)) == expected


def test_a_bad_path_between_good_ports_names_the_pair():
    fabric = Fabric(members(5), lambda *ends: DROPPED if set(ends) == {(1, 0), (2, 0)} else OK)
    assert (verdict(fabric.meet()), verdict(fabric.meet(launching=False))) == ("warn n1 n2", "fail n1 n2")


def test_a_rail_whose_subnets_do_not_meet_is_unknown_if_the_nodes_have_another():
    result = Fabric(members(4, 2, routed), lambda one, _: DROPPED if one[1] else OK).meet(launching=False)
    assert verdict(result) == "unknown" and "mlx5_1:1 of n[0-3]" in result.summary and "meant" in result.summary
    assert verdict(Fabric(members(2, 1, routed), lambda *_: DROPPED).meet(launching=False)) == "fail n0 n1"


def test_three_nodes_cabled_to_each_other_without_a_switch_pass():
    cables = {(0, 0): 1, (1, 0): 1, (0, 1): 2, (2, 0): 2, (1, 1): 3, (2, 1): 3}
    nodes = members(3, 2, lambda *end: port(*end, subnet=f"10.{cables[end]}.0.0/24"))
    assert Fabric(nodes, lambda a, b: OK if cables[a] == cables[b] else NO_ARP).meet(False).status == "pass"


@pytest.mark.parametrize(
    "ports",
    [
        pytest.param(lambda node, rail: (node, rail) != (0, 0) and infiniband(node, rail), id="a lost port"),
        pytest.param(lambda node, rail: port(node, (rail + node) % 3, position=f"vf{node}{rail}"), id="another order"),
    ],
)
def test_like_meets_like_where_the_nodes_differ(ports):
    nodes = members(5, 3, ports)

    def between(*ends):
        return OK if len({nodes[node].rdma_ports[at].device for node, at in ends}) == 1 else DROPPED

    assert verdict(Fabric(nodes, between).meet()) == "pass"


def test_ports_that_were_paired_by_a_guess_only_warn():
    nodes = members(4, 2, lambda node, rail: infiniband(node, rail)._replace(position=f"{node}-{rail}"))
    assert verdict(Fabric(nodes, dead((2, 0), (2, 1))).meet()) == "warn n2"
    assert verdict(Fabric(nodes, dead((2, 1))).meet()) == "fail n2"


@pytest.mark.parametrize("doubt", [{"has_spare_ports": True}, {"doubt": "a script may change the job's settings"}])
def test_a_port_that_the_job_may_not_use_only_warns(doubt):
    assert verdict(Fabric([each._replace(**doubt) for each in members(4)], dead((2, 1))).meet()) == "warn n2"


def test_a_failure_that_does_not_come_again_passes():
    fabric = Fabric(members(4), lambda *ends: DROPPED if (2, 1) in ends and fabric.pairs[2] <= 4 else OK)
    assert verdict(fabric.meet()) == "pass" and DROPPED in {each.outcome for each in fabric.writes}


def test_a_node_that_is_paused_in_every_round_is_not_named():
    fabric = Fabric(members(4), dead((2, 0), (2, 1), outcome=NO_ARP))
    fabric.paused = lambda: {2}
    result = fabric.meet(launching=False)
    assert verdict(result) == "unknown" and result.summary.endswith("of n2: a node was paused")


@pytest.mark.parametrize(
    "trouble",
    [
        pytest.param(lambda order: order == Open(()) and Done((), "it crashed"), id="its child dies after writing"),
        pytest.param(lambda order: isinstance(order, Verify) and Done((), "it hung"), id="its child hangs"),
        pytest.param(lambda order: isinstance(order, Open) and Done((Step("no memory"),) * 4), id="a call fails"),
        pytest.param(lambda order: Done(()), id="its answers are short"),
    ],
)
def test_trouble_of_our_own_is_nobodys_fault(trouble):
    fabric = Fabric(members(4), dead((2, 0), (2, 1)))
    answer = fabric.answer
    fabric.answer = lambda node, order: (node == 2 and trouble(order)) or answer(node, order)
    result = fabric.meet(launching=False)
    assert verdict(result) == "unknown" and " of n2: " in result.summary


def test_a_write_that_only_one_end_misses_is_no_fault():
    assert verdict(Fabric(members(4), lambda one, _: DROPPED if one == (2, 0) else OK).meet(False)) == "unknown"


def test_guests_without_proof_meet_the_host_alone_and_only_where_they_may():
    fabric = Fabric(members(40, 1), dead((3, 0)))
    assert verdict(fabric.meet(hub=1, refusal=lambda _, target: "no" * (target[0] == 4))) == "fail n3"
    assert all((1, 0) in each.link for each in fabric.writes) and not fabric.pairs[4] and fabric.pairs[1] < 12
