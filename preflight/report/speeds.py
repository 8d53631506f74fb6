"""The figures of --deep, as a table and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from preflight.facts.speed import MULTIPLY, Speed, in_units, title

HEADINGS = ("test", "node", "part", "measured", "median", "")
_MOST_IN_TEXT = 8


def speed_rows(speeds: Sequence[Speed]) -> Iterator[tuple[str, ...]]:
    for node, test, part, rate, median, is_slow, is_unsettled in speeds:
        remark = "slow" if is_slow else "unsettled" * is_unsettled
        yield title(test), node or "all", part, in_units(test, rate), in_units(test, median) if median else "", remark


def speed_lines(speeds: Sequence[Speed]) -> list[str]:
    shown = lowest(speeds, _MOST_IN_TEXT)
    rows = [HEADINGS, *speed_rows(shown)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return lines + [f"the lowest {_MOST_IN_TEXT} of each test; --format html has more"] * (len(shown) < len(speeds))


def speed_keys(speed: Speed) -> dict[str, object]:
    keys = ("node", "test", "part", "rate", "median", "slow")
    return {**dict(zip(keys, speed)), "unit": "flop/s" if speed.test == MULTIPLY else "bytes/s"}


def lowest(speeds: Sequence[Speed], most: int) -> tuple[Speed, ...]:
    """Of each test, those that are lowest against their medians."""
    by_test: dict[str, list[Speed]] = {}
    for speed in sorted(speeds, key=lambda each: (bool(each.node), each.rate / (each.median or each.rate or 1))):
        by_test.setdefault(speed.test, []).append(speed)
    kept = {speed for each in by_test.values() for speed in each[:most]}
    return tuple(speed for speed in speeds if speed in kept)
