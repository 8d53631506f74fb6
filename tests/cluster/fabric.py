"""A simulated RDMA fabric under the host's real rounds."""

import asyncio
from collections import Counter

from preflight.cluster.messages import Card, Connect, Done, Open, Step
from preflight.cluster.rdma.rounds import Rounds
from preflight.facts.cluster import Cluster, Member
from preflight.facts.rails import NO_ARP, OK, NcclPort
from preflight.predict.rails import Rails
from tests.kit import HEALTHY, results


def port(node, rail, **changes):
    address = f"::ffff:10.{rail}.{node // 250}.{node % 250 + 1}"
    usual = NcclPort(
        f"mlx5_{rail}", 1, True, f"0000:{rail:02x}:00.0:1", 3, address, 3, f"eth{rail}", f"10.{rail}.0.0/16"
    )
    return usual._replace(**changes)


def members(nodes, rails=2, port=port):
    """n0 and up. `port` may return None, for one that the node lacks."""
    owned = (tuple(filter(None, (port(node, rail) for rail in range(rails)))) for node in range(nodes))
    aspects = {"nccl.transport": "IB"}
    return tuple(
        Member(f"n{at}", f"n{at}", "", at, "nccl", (), aspects, rdma_ports=own) for at, own in enumerate(owned)
    )


class Fabric:
    """`between(one, other)` gives the outcome for two ends, which are each a node and a place among its ports."""

    def __init__(self, members, between=lambda *ends: OK):
        self.members, self.between = members, between
        self.opened, self.peers, self.pairs = {}, {}, Counter()

    def answer(self, node, order):
        if isinstance(order, Open):
            self.opened[node] = order.ports
            self.pairs[node] += len(order.ports)
            return Done(tuple(Step(OK, Card("", 1, 4096, at, node, 0)) for at in order.ports))
        if isinstance(order, Connect):
            self.peers[node] = [peer and (peer.address, peer.number) for peer in order.peers]
        links = zip(self.opened.get(node, ()), self.peers[node])
        outcomes = [self.between((node, at), peer) if peer else "no peer" for at, peer in links]
        return Done(tuple(Step(OK if isinstance(order, Connect) and each != NO_ARP else each) for each in outcomes))

    def paused(self):
        return set()

    def meet(self, launching=True, hub=None, refusal=lambda *ends: ""):
        async def ask(node, order):
            return self.answer(node, order)

        async def paused():
            return self.paused()

        self.writes = asyncio.run(Rounds(Rails(self.members), ask, paused, refusal).run(hub))
        self.cluster = Cluster(self.members, launching, writes=self.writes)
        return results(HEALTHY, cluster=self.cluster)["cluster.rdma"]


def dead(*ends, outcome="packets dropped"):
    return lambda *link: outcome if set(link) & set(ends) else OK
