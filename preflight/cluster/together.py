"""Checks this node and, where it can, meets the job's others: what `run` and `cluster` share."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from preflight.cluster.place import MeetingPlace, find_place, find_siblings
from preflight.engine.session import Session
from preflight.facts.job import Job
from preflight.findings.results import Report, Result
from preflight.job.scheduler import has_own_gpus, slurm_step
from preflight.system.launch import tell
from preflight.text import printable
from preflight.text.errors import InputError

if TYPE_CHECKING:
    from preflight.cluster.messages import SharedResult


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


@contextlib.contextmanager
def check_together(session: Session, launch: Sequence[str], launching: bool) -> Iterator[Decision]:
    """The node's other tasks are held until the block ends, with the report out.

    Under --kill-on-bad-exit their exit would otherwise end this task before it had said why.
    """
    last_acts: list[Callable[[], None]] = []
    try:
        yield _decide(session, launch, launching, last_acts)
    finally:
        for act in last_acts:
            act()


def _decide(session: Session, launch: Sequence[str], launching: bool, last_acts: list[Callable[[], None]]) -> Decision:
    job, variables = session.read_job(launch)
    place = None if job.nnodes == 1 or session.options.local else find_place(job, variables, launching)
    if isinstance(place, str):
        if not launching:
            raise InputError(f"the nodes cannot meet: {place}")
        session.notes.append(f"only this node was checked: {place}")
    if not isinstance(place, MeetingPlace):
        return _alone(session, job, variables, last_acts)
    if not place.siblings:
        return _meet(session, place, job, variables, launching)

    from preflight.cluster import siblings
    from preflight.cluster.sharing import as_result

    if place.siblings.local_rank:
        stops = siblings.follow(place.siblings, lambda: _own_gpu_findings(session, job, variables))
        if stops is None:
            session.notes.append("only this task was checked: the node's first task gave no verdict")
        return _alone(session, job, variables, last_acts) if stops is None else Decision(stops)
    leader = siblings.Leader(place.siblings)
    try:
        decision = _meet(session, place, job, variables, launching, lambda: map(as_result, leader.hear()))
    except Exception:
        leader.release(stops=False)
        raise
    last_acts.append(lambda: leader.release(decision.stops))
    return decision


def _alone(session: Session, job: Job, variables: Mapping[str, str], last_acts: list[Callable[[], None]]) -> Decision:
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

        shared = repeats.left_to_the_first_task(session.checks, job, os.environ)
        report, printed = repeats.judge_beside(tasks, judge, last_acts) if tasks else (judge(), printed)
    else:
        report = judge()
    problems = {each.id for each in report.results if each.is_problem}
    elsewhere = problems & (shared | printed)
    stops = report.stops(session.options.strict) and not session.options.warn_only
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
    shown = session.selected(lambda check: check.is_per_task)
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
    snapshot = session.gather(job, variables, patience=min(1.5, options.wait / 2))
    theirs = tuple(hear_siblings())

    from preflight.cluster.meeting import Settings, meet
    from preflight.report.progress import Progress

    with contextlib.closing(Progress(session.started, options.wait)) as progress:
        settings = Settings(
            launching,
            session.started + options.wait,
            options.strict,
            options.warn_only,
            options.deep,
            options.timeout,
            selection,
            variables,
            progress.show,
        )
        outcome = meet(place, snapshot, lambda each: session.judge(each, host, selection).adding(theirs), settings)
    shares_log = place.in_step or job.launcher == "mpi"
    return Decision(outcome.stops, outcome.report, shares_log and outcome.is_repeat)
