"""What a report of several nodes adds: who has each finding, the picture of the paths, and whom to exclude."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.facts.cluster import Picture
from preflight.findings.results import Report
from preflight.job.hostlist import compress
from preflight.report.speeds import speed_keys, speed_lines
from preflight.text import printable, quote

MARKS = {
    "ok": ".",
    "filtered": "F",
    "refused": "R",
    "rejected": "J",
    "no route": "N",
    "unresolvable": "U",
    "slow name": "S",
    "intercepted": "P",
    "black hole": "M",
}
UNTESTED = " "
MEANINGS = {mark: outcome for outcome, mark in MARKS.items()}


def to_exclude(report: Report, picture: Picture) -> str:
    """The nodes whose failure would follow them into the next job: a node's own fault, or one that others lack."""
    failures = [result for result in report.results if result.status == "fail" and result.blame != "job"]
    chosen = (each for each in failures if each.blame == "node" or len(each.nodes) < picture.nodes)
    return compress(name.partition("#")[0] for result in chosen for name in result.nodes)


def picture_keys(report: Report, picture: Picture) -> dict[str, object]:
    paths = [
        {"from": source, "to": target, "outcome": MEANINGS[mark]}
        for source, row in zip(picture.names, picture.rows)
        for target, mark in zip(picture.names, row)
        if mark in MEANINGS
    ]
    return {
        "met": picture.nodes,
        "coverage": picture.coverage,
        "paths": paths,
        "exclude": to_exclude(report, picture),
        "speeds": list(map(speed_keys, picture.speeds)),
    }


def with_nodes_named(report: Report) -> Report:
    return report._replace(
        results=tuple(
            result._replace(summary=f"{compress(result.nodes)}: {result.summary}") if result.nodes else result
            for result in report.results
        )
    )


def text_ending(report: Report, picture: Picture, draws: bool) -> str:
    """`draws` asks for the picture even where every path is open."""
    has_faults = bool(set("".join(picture.rows)) - {MARKS["ok"], UNTESTED})
    lines = ["", *_drawing(picture)] if picture.names and (draws or has_faults) else []
    lines += [picture.coverage] if picture.coverage and (draws or has_faults) else []
    if picture.speeds and (draws or any(speed.is_slow for speed in picture.speeds)):
        lines += ["", *speed_lines(picture.speeds)]
    if excluded := to_exclude(report, picture):
        lines += ["", f"sbatch --exclude={quote(excluded)}"]
    return "".join(f"{printable(line)}\n" for line in lines)


def _drawing(picture: Picture) -> Iterator[str]:
    width = max(len("from \\ to") - 3, *map(len, picture.names))
    yield "from \\ to".ljust(width + 3) + "".join(f"{number:>3}" for number in range(1, len(picture.names) + 1))
    for number, (name, row) in enumerate(zip(picture.names, picture.rows), 1):
        yield (f"{number:>2} {name:<{width}}" + "".join(f"{mark:>3}" for mark in row)).rstrip()
    yield "   ".join(f"{mark} {outcome}" for mark, outcome in MEANINGS.items() if mark in "".join(picture.rows))
