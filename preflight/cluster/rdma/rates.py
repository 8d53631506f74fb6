"""The host's part in timing RDMA writes, for --deep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from preflight.cluster.messages import Measured, Open, TimeWrites
from preflight.cluster.rdma.rounds import Rounds
from preflight.facts.rails import OK, End, Write
from preflight.facts.speed import RDMA, Part
from preflight.predict.rails import Rails

_SECONDS = 0.2
# A batch of writes then takes 0.65 ms at any rate, which is time enough for Python to post the next.
_BYTES_FOR_A_GIGABIT = 2560


def working_ports(rails: Rails, writes: Sequence[Write]) -> Iterator[tuple[int, Part]]:
    """By subnet, so that most neighbours share one."""
    outcomes = rails.outcomes(writes)
    for (place, at), port in sorted(rails.ports.items(), key=lambda item: item[1].subnet):
        if outcomes.get((place, at)) == OK:
            like = f"{'RoCE' if port.is_roce else 'InfiniBand'} {port.gigabits}"
            yield place, Part(RDMA, str(port), like, str(rails.numbers[place, at]), str(at))


async def time_writes(rounds: Rounds, source: End, target: End) -> Measured:
    link = source, target
    if why := rounds.refusal(source, target) or rounds.refusal(target, source):
        return Measured(error=why)
    size = _BYTES_FOR_A_GIGABIT * rounds.rails.ports[source].gigabits
    opened, connected = await rounds.connect([link], partial(Open, size=size))
    if errors := [step.outcome for step in (*opened[link], *connected[link]) if step.outcome != OK]:
        return Measured(error=errors[0])
    sent, _ = (await rounds.on_both_ends([link], TimeWrites, lambda _, side: 0 if side else _SECONDS))[link]
    return Measured(sent.gigabits * 1e9 / 8) if sent.outcome == OK else Measured(error=sent.outcome)
