"""What a report of several nodes adds: who has each finding, the picture of the paths, and whom to exclude."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.facts import rails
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
RAIL_MARKS = {
    rails.OK: ".",
    rails.EMPTY_GID: "E",
    rails.WRONG_GID: "G",
    rails.NO_ARP: "A",
    rails.NO_ROUTE: "N",
    rails.DROPPED: "D",
    rails.BLACK_HOLE: "M",
    rails.CORRUPTED: "C",
}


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
    ports = [
        {"node": name, "rail": rail, "port": port, "outcome": outcome or "untested"}
        for name, cells in picture.rails
        for rail, (port, outcome) in enumerate(cells, 1)
        if port
    ]
    return {
        "met": picture.nodes,
        "coverage": picture.coverage,
        "paths": paths,
        "rdma": ports,
        "exclude": to_exclude(report, picture),
        "speeds": list(map(speed_keys, picture.speeds)),
    }


def rail_legend(picture: Picture) -> list[str]:
    drawn = {outcome for _, cells in picture.rails for _, outcome in cells}
    return [f"{mark} {outcome}" for outcome, mark in RAIL_MARKS.items() if outcome in drawn - {rails.OK}]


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
    lines += ["", *_rail_drawing(picture)] if picture.rails and (draws or rail_legend(picture)) else []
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


def _rail_drawing(picture: Picture) -> Iterator[str]:
    width = max(len("RDMA rail"), *(len(name) for name, _ in picture.rails))
    yield "RDMA rail".ljust(width) + "".join(f"{rail:>3}" for rail in range(1, len(picture.rails[0][1]) + 1))
    for name, cells in picture.rails:
        marks = "".join(f"{RAIL_MARKS.get(outcome, UNTESTED):>3}" for _, outcome in cells)
        failed = ", ".join(port for port, outcome in cells if outcome in rails.FAULTS)
        yield f"{name:<{width}}{marks}   {failed}".rstrip()
    yield "   ".join([". ok", *rail_legend(picture)])
