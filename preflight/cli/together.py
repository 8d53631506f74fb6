"""Checks this node and, where it can, meets the job's others: what `run` and `cluster` share."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from preflight.cli.session import Session
from preflight.cluster.place import MeetingPlace, find_place, find_siblings
from preflight.facts.job import Job
from preflight.findings.results import Report, Result
from preflight.job.scheduler import has_own_gpus, slurm_step
from preflight.system.launch import tell
from preflight.text import printable
from preflight.text.errors import InputError

if TYPE_CHECKING:
    from preflight.cluster.messages import SharedResult

_GPU_FAMILIES = ("gpu", "cuda", "torch")
_QUIET_SECONDS = 3
_LOG_EVERY_SECONDS = 20


class Decision(NamedTuple):
    stops: bool
    # None for a task that only waited for its node's first
    report: Report | None = None
    # True where the host's copy of this report lands in the same log
    is_repeat: bool = False
    # the ids of the findings that another task prints into the same log
    printed_elsewhere: frozenset[str] = frozenset()
    # True where no task of this node may have said why it stops
    owes_a_reason: bool = False


def check_together(session: Session, launch: Sequence[str], launching: bool) -> Decision:
    job, variables = session.read_job(launch)
    place = None if job.nnodes == 1 or session.options.get("local") else find_place(job, variables, launching)
    if isinstance(place, str):
        if not launching:
            raise InputError(f"the nodes cannot meet: {place}")
        session.notes.append(f"only this node was checked: {place}")
    if not isinstance(place, MeetingPlace):
        return _alone(session, job, variables)
    if not place.siblings:
        return _meet(session, place, job, variables, launching)

    from preflight.cluster import siblings
    from preflight.cluster.sharing import as_result

    if place.siblings.local_rank:
        stops = siblings.follow(place.siblings, lambda: _own_gpu_findings(session, job, variables))
        if stops is None:
            session.notes.append("only this task was checked: the node's first task gave no verdict")
        return _alone(session, job, variables) if stops is None else Decision(stops)
    leader, stops = siblings.Leader(place.siblings), False
    try:
        decision = _meet(session, place, job, variables, launching, lambda: map(as_result, leader.hear()))
        stops = decision.stops
        # Under --kill-on-bad-exit a sibling's exit would end this task before it had said why.
        session.last_acts.append(lambda: leader.release(stops))
        return decision
    except Exception:
        leader.release(stops)
        raise


def _alone(session: Session, job: Job, variables: Mapping[str, str]) -> Decision:
    selection, host = session.selection(), session.host()

    def judge() -> Report:
        return session.judge(session.gather(job, variables), host, selection)

    # These are preflight's own variables, since the launch line may clear the job's.
    step = slurm_step(os.environ)
    tasks = find_siblings(job, os.environ, step)
    shared: set[str] = set()
    printed: set[str] = set()
    if tasks or step is not None:
        from preflight.cluster import repeats

        shared = repeats.left_to_the_first_task(job, os.environ)
        report, printed = repeats.judge_beside(tasks, judge, session.last_acts) if tasks else (judge(), printed)
    else:
        report = judge()
    problems = {each.id for each in report.results if each.is_problem}
    elsewhere = problems & (shared | printed)
    stops = report.stops(session.options["strict"]) and not session.options.get("warn_only")
    return Decision(
        stops,
        report,
        bool(elsewhere) and elsewhere == problems,
        frozenset(elsewhere),
        stops and bool(elsewhere - printed),
    )


def _own_gpu_findings(session: Session, job: Job, variables: Mapping[str, str]) -> tuple[SharedResult, ...]:
    from preflight.cluster.sharing import share
    from preflight.report.wording import step_lines, steps

    if not has_own_gpus(job, variables):
        return ()
    selection = session.selection()
    shown = {id for id in session.ids(_GPU_FAMILIES) if selection is None or id in selection}
    report = session.judge(session.gather(job, variables), None, shown)
    problems = [each for each in report.results if each.is_problem]
    shared = share(problems)
    for problem, sent in zip(problems, shared):
        if problem.fixes and not sent.fixes:
            # The first task takes no shell text from this one, which prints no report of its own.
            for line in step_lines(steps(problem.fixes, report.runtime)[0]):
                tell(printable(f"fix for {problem.id} on {os.uname().nodename}: {line}"))
    return shared


def _meet(
    session: Session,
    place: MeetingPlace,
    job: Job,
    variables: Mapping[str, str],
    launching: bool,
    hear_siblings: Callable[[], Iterable[Result]] = tuple,
) -> Decision:
    options = session.options
    selection, host = session.selection(), session.host()
    snapshot = session.gather(job, variables, patience=min(1.5, options["wait"] / 2))
    theirs = tuple(hear_siblings())

    from preflight.cluster.meeting import Settings, meet

    with contextlib.closing(_Progress(session.started, options["wait"])) as progress:
        settings = Settings(
            launching,
            session.started + options["wait"],
            options["strict"],
            bool(options.get("warn_only")),
            options["deep"],
            options["timeout"],
            selection,
            variables,
            progress.show,
        )
        outcome = meet(place, snapshot, lambda each: session.judge(each, host, selection).adding(theirs), settings)
    shares_log = place.in_step or job.launcher == "mpi"
    return Decision(outcome.stops, outcome.report, shares_log and outcome.is_repeat)


class _Progress:
    """Silent at first; then one line that a terminal rewrites, or a line now and then in a log."""

    def __init__(self, started: float, wait: float) -> None:
        self._started, self._wait = started, wait
        self._next_line = _QUIET_SECONDS
        self._is_terminal = bool(sys.stderr and sys.stderr.isatty()) and os.environ.get("TERM") != "dumb"
        self._has_drawn = False

    def show(self, status: str) -> None:
        elapsed = time.monotonic() - self._started
        if not status or elapsed < self._next_line:
            return
        line = printable(f"{min(elapsed, self._wait):.0f}/{self._wait:g} s: {status}")
        if self._is_terminal:
            filled = min(10, round(10 * elapsed / self._wait))
            self._draw(f"preflight [{'#' * filled:<10}] {line}")
        else:
            self._next_line = int(elapsed) + _LOG_EVERY_SECONDS
            tell(line)

    def close(self) -> None:
        if self._has_drawn:
            self._draw("")

    def _draw(self, line: str) -> None:
        self._has_drawn = True
        with contextlib.suppress(OSError):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            sys.stderr.write(f"\r\x1b[K{line[: columns - 1]}")
            sys.stderr.flush()
