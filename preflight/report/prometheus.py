"""The report in Prometheus's text format, for node_exporter's textfile collector."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable

from preflight.facts.location import quoted
from preflight.findings.results import WORST_FIRST, Report, Result
from preflight.text import printable


def to_prometheus(report: Report) -> str:
    worst = {result.id: result for result in reversed(report.results)}
    counts = Counter(result.status for result in worst.values())
    problems = [
        result for result in report.results if result.is_problem and (result.location or result is worst[result.id])
    ]
    return "".join(
        (
            _gauge("results", "Checks with each status.", (({"status": each}, counts[each]) for each in WORST_FIRST)),
            _gauge(
                "check_status",
                "1 for the status that a check has.",
                (
                    ({"check": id, "status": result.status, "blame": result.blame}, 1)
                    for id, result in sorted(worst.items())
                ),
            ),
            _gauge(
                "finding_info",
                "What a failed or warning check saw.",
                ((dict(labels), 1) for labels in dict.fromkeys(map(_labels, problems))),
            ),
            _gauge("last_run_timestamp_seconds", "When this report was made.", [({}, round(time.time()))]),
        )
    )


def _labels(result: Result) -> tuple[tuple[str, str], ...]:
    labels = (("check", result.id), ("summary", result.summary), ("observed", result.observed))
    return (*labels, ("location", quoted(result.location))) if result.location else labels


def _gauge(name: str, description: str, samples: Iterable[tuple[dict[str, str], int]]) -> str:
    lines = [f"# HELP preflight_{name} {description}", f"# TYPE preflight_{name} gauge"]
    for labels, value in samples:
        listed = ",".join(f'{key}="{_escaped(text)}"' for key, text in labels.items())
        lines.append(f"preflight_{name}{{{listed}}} {value}" if listed else f"preflight_{name} {value}")
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return "\\n".join(printable(line).replace("\\", "\\\\").replace('"', '\\"') for line in text.split("\n"))
