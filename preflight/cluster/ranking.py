"""Finds the slow ones among parts that should be equally fast.

Noise only ever slows a measurement, and a pair is as slow as its slower end. So a part's figure is its best.
"""

from __future__ import annotations

import bisect
import statistics
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Optional

# The parts that are measured together, by their numbers: a pair, or a GPU alone.
Heat = tuple[int, ...]
# Runs heats side by side. A rate is None where it could not be had.
Measure = Callable[[Sequence[Heat]], Awaitable[Sequence[Optional[float]]]]

FEWEST_PEERS = 3
_RETESTS = 3
# A good part serves one suspect in a round, so this bounds a node's work in a job of any size.
_MOST_ROUNDS = 6 * _RETESTS
# Pairs that run at once may share an uplink or a machine, so few are retested together.
_PARTS_FOR_A_RETEST = 8
# A retest counts only if the fastest pair, straight afterwards, still gets this share of its rate.
_STEADY_SHARE = 0.9


class Ranking:
    def __init__(self, measure: Measure, slow_share: float) -> None:
        self._measure, self._slow_share = measure, slow_share
        self.best: dict[int, float] = {}
        self._fastest: tuple[float, Heat] = 0, ()
        self._retests: dict[int, int] = {}

    def note(self, heat: Heat, rate: float | None) -> None:
        self._fastest = max(self._fastest, (rate or 0, heat))
        for part in heat if rate else ():
            self.best[part] = max(self.best.get(part, 0), rate or 0)

    async def run(self, rounds: Iterable[Sequence[Heat]]) -> None:
        for heats in rounds:
            for heat, rate in zip(heats, await self._measure(heats)):
                self.note(heat, rate)

    async def retest(self, partners: Sequence[int] | None) -> None:
        """Measures each suspect again: with good ones among `partners`, or else alone."""
        for _ in range(_MOST_ROUNDS if len(self.best) >= FEWEST_PEERS else 0):
            # Not the median yet: the good neighbours of slow parts still look slow too, and may be most.
            bar = self._slow_share * sorted(self.best.values())[9 * len(self.best) // 10]
            suspects = sorted(
                (rate, self._retests.get(part, 0), part) for part, rate in self.best.items() if rate < bar
            )
            good = sorted(part for part in partners or () if self.best.get(part, 0) >= bar)
            heats: list[Heat] = []
            for _, tries, part in (each for each in suspects if each[1] < _RETESTS):
                if partners is None:
                    heats.append((part,))
                elif good and len(heats) < max(1, len(self.best) // _PARTS_FOR_A_RETEST):
                    # A near one, which is likely on the same switch, and another each time.
                    heats.append((part, good.pop((bisect.bisect(good, part) - 1 + tries) % len(good))))
            if not heats:
                return
            rates = await self._measure(heats)
            is_calm = partners is None or await self._is_calm()
            for heat, rate in zip(heats, rates):
                # A slow part hits the same ceiling each time, so one that got much further starts afresh.
                earlier = self._retests.get(heat[0], 0) * (_STEADY_SHARE * (rate or 0) <= self.best[heat[0]])
                self._retests[heat[0]] = earlier + bool(rate and is_calm)
                self.note(heat, rate)

    async def _is_calm(self) -> bool:
        """False while the network or the processors are so busy that any pair may look slow."""
        before, heat = self._fastest
        (now,) = await self._measure([heat])
        return (now or 0) >= _STEADY_SHARE * before

    def outcomes(self) -> dict[int, tuple[float, float | None, bool, bool]]:
        """For each part, the fields of a `Speed` from its rate on."""
        median = statistics.median(self.best.values()) if len(self.best) >= FEWEST_PEERS else None
        low = {part for part, rate in self.best.items() if rate < self._slow_share * (median or 0)}
        slow = {part for part in low if self._retests.get(part, 0) >= _RETESTS}
        unsettled = low - slow
        return {part: (rate, median, part in slow, part in unsettled) for part, rate in self.best.items()}
