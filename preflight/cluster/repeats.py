"""Tasks that do not meet each check for themselves, but share a log. A finding that they share is printed once."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Mapping

from preflight.cluster import siblings
from preflight.cluster.place import Siblings
from preflight.facts.job import Job
from preflight.findings.check import Check
from preflight.findings.results import Report, Result
from preflight.job.scheduler import slurm_step
from preflight.job.values import number

# Short, as only a repeat is at stake, and a script may run preflight in just one task.
_START_SECONDS = 2


def left_to_the_first_task(checks: Mapping[str, Check], job: Job, variables: Mapping[str, str]) -> set[str]:
    """The checks whose answer is the same on every node of a step, if this is not the step's first task."""
    if slurm_step(variables) is None or not number(variables.get("SLURM_PROCID")) or job.described_by != "command":
        return set()
    # Only srun itself is sure to give every task the same line.
    alike = ("step",) if job.is_behind_script else ("step", "line")
    return {id for id, check in checks.items() if check.decided_by in alike}


def judge_beside(
    tasks: Siblings, judge: Callable[[], Report], last_acts: list[Callable[[], None]]
) -> tuple[Report, set[str]]:
    """This task's report, and the ids of those findings in it that the node's first task has printed."""
    tasks = tasks._replace(name=f"{tasks.name} repeats")
    if not tasks.local_rank:
        leader = siblings.Leader(tasks, _START_SECONDS)
        report = judge()
        if digests := b" ".join(_digest(each) for each in report.results if each.is_problem):
            last_acts.append(lambda: leader.send(digests + b"\n"))
        return report, set()
    # The first task waits for a connection, and not for this task's probes.
    connection, report = siblings.connect(tasks, 0), judge()
    problems = [each for each in report.results if each.is_problem]
    printed: list[bytes] = []
    if problems and (connection := connection or siblings.connect(tasks, _START_SECONDS)):
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as lines:
            connection.settimeout(siblings.PROBING_SECONDS)
            printed = lines.readline().split()
    return report, {each.id for each in problems if _digest(each) in printed}


def _digest(result: Result) -> bytes:
    told = ascii((result.id, result.status, result.summary, result.observed))
    return hashlib.sha256(told.encode()).hexdigest()[:16].encode()
