"""The host's agenda under --deep: time the GPUs and the rails, run the all-reduce, and compare like with like."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from preflight.cluster import pairing, tcp_rate
from preflight.cluster.all_reduce import most_telling
from preflight.cluster.lobby import Seat
from preflight.cluster.messages import (
    FindPort,
    FoundPort,
    Measured,
    OfferTcp,
    Reduce,
    Reduced,
    TakeTcp,
    Target,
    TimedGpus,
    TimeGpus,
)
from preflight.cluster.ranking import Heat, Ranking
from preflight.cluster.rdma.rates import time_writes, working_ports
from preflight.cluster.rdma.rounds import Rounds
from preflight.cluster.targets import is_dialable
from preflight.facts.cluster import ASK_FOR_A_TOKEN, Cluster, Rail, Trial
from preflight.facts.speed import ALL_REDUCE, ON_A_GPU, RDMA, TCP, Part, Speed
from preflight.job.hostlist import compress

# A part is slow below this share of its peers' median. An all-reduce also depends on the processors, and varies more.
_SLOW_SHARE, _SLOW_SHARE_OF_ALL_REDUCE = 0.8, 0.7
_MOST_PARTS, _LONGEST_NAME, _HIGHEST_RATE = 192, 64, 1e24
# where the host is every guest's only partner, and so its work grows with the job
_MOST_WITHOUT_PROOF = 16
_ALIKE_IN_ALL_REDUCE = ("gpu.model", "rdma.ports", "rdma.rates")

# Parts that should be equally fast, each with its node's place.
Peers = Sequence[tuple[int, Part]]


class DeepHost:
    def __init__(
        self, cluster: Cluster, seats: Sequence[Seat], ask: Callable[..., Awaitable[Any]], rdma: Rounds, seconds: float
    ) -> None:
        self._cluster, self._seats, self._ask, self._seconds = cluster, seats, ask, seconds
        self._rdma = rdma
        self._host = [seat.addresses for seat in seats].index(None)
        self._on_gpus = all(
            each.backend == "nccl" and each.aspects.get("gpu.count", "0") != "0" for each in cluster.members
        )
        self._trials: list[Trial] = []
        self._speeds: list[Speed] = []
        self._errors: dict[tuple[int, Part], str] = {}
        self._unmeasured: dict[str, str] = {}

    async def run(self) -> Cluster:
        for peers in self._groups():
            await (self._rank_gpus if peers[0][1].test in ON_A_GPU else self._rank_rail)(peers)
        untried = await self._all_reduce()
        return self._cluster._replace(
            trials=tuple(self._trials), untried=untried, speeds=tuple(self._speeds), unmeasured=self._unmeasured
        )

    def _groups(self) -> list[Peers]:
        offered = [
            (place, part)
            for place, seat in enumerate(self._seats)
            for part in {part[:2]: part for part in seat.hello.parts[:_MOST_PARTS]}.values()
            if part.test in (TCP, *ON_A_GPU)
        ]
        groups: dict[tuple[str, str, str], dict[tuple[int, str], tuple[int, Part]]] = {}
        for place, part in (*offered, *working_ports(self._rdma.rails, self._cluster.writes)):
            # A node has one part on a rail, and so never two heats at once.
            key = place, part.name if part.test in ON_A_GPU else ""
            groups.setdefault((part.test, part.rail, part.like), {})[key] = place, part
        return [list(peers.values()) for peers in groups.values()]

    def _record(self, peers: Peers, ranking: Ranking) -> None:
        for number, outcome in sorted(ranking.outcomes().items()):
            place, part = peers[number]
            self._speeds.append(Speed(self._name(place), part.test, part.name[:_LONGEST_NAME], *outcome))
            self._errors.pop(peers[number], None)
        while self._errors:
            (place, part), why = self._errors.popitem()
            self._unmeasured[part.test] = f"{self._name(place)}, {part.name[:_LONGEST_NAME]}: {why[:300]}"

    def _name(self, place: int) -> str:
        return self._cluster.members[place].name

    def _rate(self, answer: Measured, *ends: tuple[int, Part]) -> float | None:
        if 0 < answer.rate < _HIGHEST_RATE:
            return answer.rate
        self._errors.update(dict.fromkeys(ends, answer.error or "nothing arrived"))
        return None

    async def _rank_gpus(self, peers: Peers) -> None:
        async def measure(heats: Sequence[Heat]) -> list[float | None]:
            by_node: dict[int, list[Part]] = {}
            for place, part in (peers[heat[0]] for heat in heats):
                by_node.setdefault(place, []).append(part)
            orders = {place: TimeGpus(tuple(parts), self._seconds) for place, parts in by_node.items()}
            answers = await asyncio.gather(*(self._ask(at, orders[at], TimedGpus, self._seconds) for at in orders))
            heard = {
                (at, part): each for at, timed in zip(orders, answers) for part, each in zip(by_node[at], timed.each)
            }
            return [self._rate(heard.get(peers[heat[0]], Measured()), peers[heat[0]]) for heat in heats]

        ranking = Ranking(measure, _SLOW_SHARE)
        await ranking.run([[(number,) for number in range(len(peers))]])
        await ranking.retest(None)
        self._record(peers, ranking)

    async def _rank_rail(self, peers: Peers) -> None:
        async def both_ways(heat: Heat) -> float | None:
            # One after the other, or each would hold up the other's acknowledgements.
            first, second = (peers[number] for number in heat)
            there = self._rate(await self._send(first, second), first, second)
            back = there and self._rate(await self._send(second, first), first, second)
            return there and back and min(there, back)

        ranking = Ranking(lambda heats: asyncio.gather(*map(both_ways, heats)), _SLOW_SHARE)
        partners: Sequence[int] = range(len(peers))
        rounds = pairing.neighbour_rounds(len(peers)) or [[(0, 1)]] * (len(peers) == 2)
        if not self._cluster.knows_nodes:
            # Guests must not learn each other's addresses, nor have any dialled but the ones that they met by.
            reached = {
                (each.target, each.rail.address) for each in self._cluster.attempts or () if each.outcome == "ok"
            }
            met = [
                number
                for number, (place, part) in enumerate(peers)
                if part.test == RDMA or (place, part.address) in reached
            ]
            partners = [number for number in met if peers[number][0] == self._host and len(met) <= _MOST_WITHOUT_PROOF]
            rounds = [[(guest, host)] for host in partners for guest in met if guest != host]
            if len(rounds) < len(peers) - 1:
                self._unmeasured.setdefault(peers[0][1].test, ASK_FOR_A_TOKEN)
        await ranking.run(rounds)
        await ranking.retest(partners)
        self._record(peers, ranking)

    async def _send(self, source: tuple[int, Part], target: tuple[int, Part]) -> Measured:
        (sender, part), (receiver, other) = source, target
        if part.test == RDMA:
            return await time_writes(self._rdma, (sender, int(part.address)), (receiver, int(other.address)))
        met_by = self._seats[receiver].addresses
        if not self._cluster.knows_nodes and met_by and part.address != met_by[1]:
            return Measured(error=ASK_FOR_A_TOKEN)
        offer = await self._ask(sender, OfferTcp(), FoundPort, 0)
        order = TakeTcp(Target(Rail(part.rail, part.address), *offer))
        answer: Measured = await self._ask(receiver, order, Measured, tcp_rate.SECONDS)
        return answer

    async def _all_reduce(self) -> str:
        """Why it could not be tried, if so."""
        places = range(len(self._seats))
        ways = ("torch", "libnccl") if self._on_gpus else ("torch",)
        lacking = {way: [self._name(at) for at in places if way not in self._seats[at].hello.ways] for way in ways}
        way = next((way for way in ways if not lacking[way]), None)
        if not way:
            return ", and ".join(f"no {way} was found on {compress(names)}" for way, names in lacking.items())
        if not all(map(self._store_address, places)):
            return "a node has no address to connect to"
        whole = await self._trial(way, tuple(places))
        if whole.is_our_error:
            return f"preflight's own use of libnccl went wrong: {whole.error}"
        self._trials.append(whole)
        for pairs in pairing.neighbour_rounds(len(places)):
            self._trials += await asyncio.gather(*(self._trial(way, pair) for pair in pairs))
        if not any(trial.error for trial in self._trials):
            self._speeds.append(Speed("", ALL_REDUCE, "", _bytes(whole) or 0))
            await self._rank_nodes(way)
        return ""

    async def _rank_nodes(self, way: str) -> None:
        async def measure(heats: Sequence[Heat]) -> list[float | None]:
            return [_bytes(trial) for trial in await asyncio.gather(*map(partial(self._trial, way), heats))]

        groups: dict[object, set[int]] = {}
        for place, seat in enumerate(self._seats):
            links = tuple(part.like for part in seat.hello.parts if part.test == TCP)
            like = seat.hello.processes, links, *map(seat.hello.member.aspects.get, _ALIKE_IN_ALL_REDUCE)
            groups.setdefault(like, set()).add(place)
        nodes = [(place, Part(ALL_REDUCE, "", "")) for place in range(len(self._seats))]
        for alike in groups.values():
            ranking = Ranking(measure, _SLOW_SHARE_OF_ALL_REDUCE)
            for trial in (trial for trial in self._trials[1:] if alike.issuperset(trial.members)):
                ranking.note(trial.members, _bytes(trial))
            await ranking.retest(sorted(alike))
            self._record(nodes, ranking)

    def _store_address(self, place: int) -> str | None:
        """Where the others reach a trial's store on this node."""
        seat, guests = self._seats[place], [each.addresses for each in self._seats if each.addresses]
        met_by = seat.addresses[0] if seat.addresses else guests[0][1]
        offered = [rail.address for rail in seat.hello.member.rails if self._cluster.is_proven or not seat.addresses]
        is_one_machine = all(own_end == hosts_end for own_end, hosts_end in guests)
        return met_by if is_one_machine else next(filter(is_dialable, [*offered, met_by]), None)

    async def _trial(self, way: str, places: tuple[int, ...]) -> Trial:
        counts = [self._seats[place].hello.processes if self._on_gpus else 1 for place in places]
        master = self._store_address(places[0]) or ""
        port = (await self._ask(places[0], FindPort(), FoundPort, 0)).port
        asked, first_rank, world_size = [], 0, sum(counts)
        for place, count in zip(places, counts):
            order = Reduce(master, port, first_rank, world_size, self._on_gpus, self._seconds, way)
            asked.append(self._ask(place, order, Reduced, self._seconds))
            first_rank += count
        answers: list[Reduced] = await asyncio.gather(*asked)
        worst = min(answers, key=most_telling)
        rate = None if worst.error else min(each.gigabits or 0 for each in answers)
        if worst.is_our_error:
            self._unmeasured.setdefault(ALL_REDUCE, worst.error[:300])
        return Trial(places, worst.error, tuple(each.transport for each in answers), rate, way, worst.is_our_error)


def _bytes(trial: Trial) -> float | None:
    return trial.gigabits * 1e9 / 8 if trial.gigabits and 0 < trial.gigabits < _HIGHEST_RATE else None
