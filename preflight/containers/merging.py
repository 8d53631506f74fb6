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
                result = _worded(result, report)
            # One finding serves all the containers that the same YAML would mend, and a node's fault is said once.
            is_own = result.is_problem and result.blame != "node"
            container = result.subject._replace(owner="") if is_own and result.subject else None
            alike.setdefault((result._replace(subject=None), container), []).append(result)
    return worst._replace(
        heading=(*worst.heading, counted(len(reports), "container")),
        results=worst_first([_for_all(results) for results in alike.values()]),
        notes=tuple(
            note if len(names) == len(reports) else f"{listed(names, 4, '; ')}: {note}"
            for note, names in holders.items()
        ),
    )


def _worded(result: Result, report: Report) -> Result:
    """A report has one runtime, whose words would not fit this container's fixes."""
    if result.remedy != "setting":
        return result
    worded = steps(result.fixes, report.runtime, result.subject)
    return result._replace(fixes=tuple(Advice(step.text, place=step.place) for step in worded))


def in_its_file(config: Container) -> Container:
    """Workloads of several files may have one name."""
    workload, role = _split_role(config.subject.owner)
    owner = (f"{workload} in {config.file}" if workload else config.file) + f" ({role})" * bool(role)
    return config._replace(subject=config.subject._replace(owner=owner))


def _split_role(owner: str) -> tuple[str, str]:
    workload, opening, role = owner.rpartition(" (")
    return (workload, role[:-1]) if opening and role.endswith(")") else (owner, "")


def _for_all(results: Sequence[Result]) -> Result:
    """A workload is named once, with its roles: PyTorchJob train (Master, Worker)."""
    roles: dict[str, dict[str, None]] = {}
    for workload, role in (_split_role(result.subject.owner) for result in results if result.subject):
        roles.setdefault(workload, {})[role] = None
    owners = (f"{workload} ({', '.join(names)})" if any(names) else workload for workload, names in roles.items())
    first = results[0]
    return first._replace(subject=first.subject and first.subject._replace(owner=" and ".join(owners)))
