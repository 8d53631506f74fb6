"""The host's agenda under --deep, on simulated nodes whose true rates are known."""

import asyncio
import itertools
import random
from collections import Counter
from functools import partial

import pytest

from preflight.cluster import messages
from preflight.cluster.deep_host import DeepHost
from preflight.cluster.lobby import Seat
from preflight.cluster.rdma.rounds import Rounds
from preflight.facts.cluster import Cluster, Member
from preflight.facts.speed import MULTIPLY, TCP, Part
from preflight.predict.rails import Rails
from tests.cluster.fabric import Fabric, dead, port
from tests.cluster.fabric import members as fabric_members

ETH0 = Part(TCP, "eth0", "", "gloo")


def survey(nodes, rate, like=lambda place: "same", parts=(ETH0,)):
    """`rate` gives that of a node's part at this moment. Returns who is named, the figures, and each node's orders."""
    orders = Counter()

    async def ask(place, order, kind, seconds):
        orders[place] += 1
        if isinstance(order, messages.TimeGpus):
            return kind(tuple(messages.Measured(rate(place, part.name)) for part in order.parts))
        if isinstance(order, messages.OfferTcp):
            return kind(place)
        (name,) = (part.name for part in parts if part.rail == order.target.rail.role)
        return kind(min(rate(place, name), rate(order.target.port, name)))

    members = tuple(Member(f"n{place}", "", "", place, "gloo", (), {}) for place in range(nodes))
    seats = []
    for place, member in enumerate(members):
        own = tuple(part._replace(like=like(place)) for part in parts)
        hello = messages.Hello(member, (), 0, "", 0, 0, processes=1, parts=own)
        seats.append(Seat(None, hello, None, ("", "") if place else None))
    speeds = asyncio.run(
        DeepHost(Cluster(members), seats, ask, Rounds(Rails(members), None, None, None), 1).run()
    ).speeds
    return {(each.node, each.part) for each in speeds if each.is_slow}, speeds, orders


@pytest.mark.parametrize(("nodes", "slow"), [(3, [0]), (4, [3]), (5, []), (5, [1, 3]), (5, [0, 1]), (9, [0, 2, 4, 6])])
def test_just_the_slow_nodes_are_named(nodes, slow):
    assert survey(nodes, lambda place, _: 60 if place in slow else 100)[0] == {(f"n{at}", "eth0") for at in slow}


def test_two_nodes_are_measured_and_neither_is_named():
    assert [(each.rate, each.median, each.is_slow) for each in survey(2, lambda place, _: 10 + 90 * place)[1]] == [
        (10, None, False)
    ] * 2


@pytest.mark.parametrize("parts", [[ETH0], [Part(MULTIPLY, "GPU 0", "")]])
def test_like_is_compared_with_like(parts):
    rates = [25, 100, 100, 25, 100, 100, 100, 25, 10]
    assert survey(9, lambda place, _: rates[place], lambda place: str(rates[place]), parts)[0] == set()
    assert len(survey(9, lambda place, _: rates[place], parts=parts)[0]) == 4


def test_a_node_that_was_busy_for_a_while_is_not_named():
    readings = iter([30] * 6)
    assert survey(5, lambda place, _: next(readings, 100) if place == 2 else 100)[0] == set()


def test_nobody_is_named_while_the_good_nodes_have_slowed_down_too():
    # The first rounds take 20 readings, during which only one node is busy.
    clock = itertools.count()
    named, speeds, _ = survey(5, lambda place, _: 100 if next(clock) < 20 and place != 2 else 50)
    assert (named, [each.node for each in speeds if each.is_unsettled]) == (set(), ["n2"])


def test_one_that_cannot_be_measured_again_is_not_named():
    readings = iter([30] * 4)
    named, speeds, _ = survey(5, lambda place, _: next(readings, 0) if place == 2 else 100)
    assert (named, [each.node for each in speeds if each.is_unsettled]) == (set(), ["n2"])


def test_a_thousand_noisy_nodes_work_no_more_than_a_few():
    chance, bad = random.Random(1), {("n5", "eth1"), ("n700", "eth6")}

    def rate(place, name):
        return (60 if (f"n{place}", name) in bad else 100) * chance.uniform(0.92, 1)

    rails = [Part(TCP, f"eth{number}", "", f"socket{number}") for number in range(8)]
    named, _, orders = survey(1024, rate, parts=rails)
    assert named == bad
    assert max(orders.values()) <= max(survey(8, rate, parts=rails)[2].values())


def test_a_slow_rdma_port_is_named_and_a_dead_one_is_not_timed():
    fabric = Fabric(fabric_members(5, 2, partial(port, gigabits=400)), dead((0, 0)))
    fabric.meet()

    async def ask(node, order):
        if not isinstance(order, messages.TimeWrites):
            return fabric.answer(node, order)
        link = (node, *fabric.opened[node]), *fabric.peers[node]
        assert (0, 0) not in link
        return messages.Done((messages.Step("ok", None, 230 if (3, 1) in link else 390),))

    hellos = (messages.Hello(member, (), 0, "", 0, 0, processes=1) for member in fabric.members)
    seats = [Seat(None, hello, None, ("", "") if place else None) for place, hello in enumerate(hellos)]
    rounds = Rounds(Rails(fabric.members), ask, None, lambda *ends: "")
    cluster = asyncio.run(DeepHost(fabric.cluster, seats, ask, rounds, 1).run())
    assert [each[:3] for each in cluster.speeds if each.is_slow] == [("n3", "rdma", "mlx5_1:1")]
    assert (len(cluster.speeds), cluster.unmeasured) == (9, {})
