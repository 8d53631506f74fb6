"""Makes one report of those of a file's containers."""

from __future__ import annotations

from collections.abc import Sequence

from preflight.containers.config import Container
from preflight.findings.fixes import Advice
from preflight.findings.results import WORST_FIRST, Report, Result, worst_first
from preflight.report.wording import steps
from preflight.text import counted, listed


def merged(reports: Sequence[Report], configs: Sequence[Container]) -> Report:
    """The plan and the differences are those of the first container that fares worst."""
    worst = min(reports, key=lambda report: WORST_FIRST.index(report.verdict))
    if len(reports) == 1:
        return worst._replace(heading=(*worst.heading, *filter(None, [str(configs[0].subject)])))
    holders: dict[str, list[str]] = {}
    alike: dict[object, list[Result]] = {}
    for report, config in zip(reports, configs):
        for note in report.notes:
            holders.setdefault(note, []).append(str(config.subject))
        for result in report.results:
            if report.runtime.name != worst.runtime.name:
                result = worded(result, report)
            # One finding serves all the containers that the same YAML would mend, and a node's fault is said once.
            is_own = result.is_problem and result.blame != "node"
            container = result.subject._replace(workloads=()) if is_own and result.subject else None
            alike.setdefault((result._replace(subject=None, location=None), container), []).append(result)
    return worst._replace(
        heading=(*worst.heading, counted(len(reports), "container")),
        results=worst_first([_for_all(results) for results in alike.values()]),
        notes=tuple(
            note if len(names) == len(reports) else f"{listed(names, 4, '; ')}: {note}"
            for note, names in holders.items()
        ),
    )


def worded(result: Result, report: Report) -> Result:
    """A report has one runtime, whose words would not fit this container's fixes."""
    if result.remedy != "setting":
        return result
    worded = steps(result.fixes, report.runtime, result.subject)
    return result._replace(fixes=tuple(Advice(step.text, place=step.place) for step in worded))


def _for_all(results: Sequence[Result]) -> Result:
    workloads = dict.fromkeys(each for result in results if result.subject for each in result.subject.workloads)
    first = results[0]
    return first._replace(subject=first.subject and first.subject._replace(workloads=tuple(workloads)))
