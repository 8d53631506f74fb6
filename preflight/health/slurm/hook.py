"""A prolog or a health check from start to end. The node is drained before anything is written that could block."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from preflight.engine.snapshots import dump_snapshot
from preflight.facts.job import Job
from preflight.facts.site import SiteConfig
from preflight.facts.snapshot import Snapshot
from preflight.findings.check import Check
from preflight.findings.results import Report
from preflight.health.deadline import Deadline, OutOfTime
from preflight.health.draining import Rules, rules_for
from preflight.health.keeper import Keeper
from preflight.health.log import Log
from preflight.health.slurm import scope
from preflight.health.slurm.controller import Controller
from preflight.health.state import Store
from preflight.system.children import in_time
from preflight.system.files import write_atomically
from preflight.text.errors import InputError

# Of the time that is left. Judging waits twice, for plugins and for a baseline.
_PROCESSES_SHARE, _PROBE_SHARE, _JUDGING_SHARE = 0.05, 0.7, 0.4
_LAST_WORDS_SECONDS = 0.5


class Checker(Protocol):
    """The steps that every command shares. Each waits for a file, a probe or a plugin for options["timeout"]."""

    options: dict[str, Any]
    notes: list[str]
    config_is_broken: bool

    @property
    def config(self) -> SiteConfig: ...
    @property
    def checks(self) -> dict[str, Check]: ...
    def ids(self, names: Sequence[str]) -> set[str]: ...
    def selection(self) -> set[str] | None: ...
    def gather(self, job: Job, variables: Mapping[str, str], **settings: Any) -> Snapshot: ...
    def judge(self, snapshot: Snapshot, host: Snapshot | None, selection: set[str] | None) -> Report: ...
    def deliver(self, report: Report) -> int: ...


class Settings(NamedTuple):
    is_prolog: bool
    report_only: bool
    deadline: float
    timeout: float | None
    state_dir: str
    # where a prolog leaves the snapshot
    host_file: str


class Hook:
    def __init__(self, checker: Checker, settings: Settings) -> None:
        self._checker, self._settings = checker, settings
        self._deadline, self._log = Deadline(settings.deadline), Log()
        self._keeper: Keeper | None = None

    def run(self) -> bool:
        """Whether the node has a fault that no job should meet."""
        try:
            with self._deadline.enforced():
                self._run()
        except OutOfTime:
            self._log(f"gave up after the deadline of {self._deadline.seconds:g} s")
        except Exception as error:
            self._log(f"internal error: {error!r}")
        self._log.flush(max(_LAST_WORDS_SECONDS, self._deadline.share(0.5)))
        return bool(self._keeper and self._keeper.refuses_jobs)

    def _run(self) -> None:
        checker, settings, deadline = self._checker, self._settings, self._deadline
        idle_gpus: set[int] | None = scope.gpus_of_the_job(os.environ) if settings.is_prolog else set()
        for name in scope.job_variables(os.environ):
            del os.environ[name]
        # Never cut short by an earlier step, since a driver that has not answered by then counts as hung.
        checker.options["timeout"] = settings.timeout or _PROBE_SHARE * deadline.seconds
        was_idle = not settings.is_prolog and scope.is_without_jobs(deadline.share(_PROCESSES_SHARE))
        taken = checker.gather(Job(), os.environ, counters=True)
        # A job may have started meanwhile.
        if was_idle and scope.is_without_jobs(deadline.share(_PROCESSES_SHARE)):
            idle_gpus = None

        node = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
        store = Store(settings.state_dir, node, deadline, self._log)
        controller = Controller(node, checker.config.slurm, settings.is_prolog, deadline, self._log)
        self._allow(deadline.share(_JUDGING_SHARE))
        shown, selection = scope.judged_checks(checker.checks.values()), checker.selection()

        def judge(snapshot: Snapshot) -> Report:
            self._allow(deadline.share(_JUDGING_SHARE))
            return checker.judge(snapshot, None, shown if selection is None else shown & selection)

        self._keeper = Keeper(self._rules(), store, controller, self._log)
        report = self._keeper.settle(scope.as_the_node(taken, idle_gpus), judge, may_resume=not settings.is_prolog)
        self._log.summarise("prolog" if settings.is_prolog else "health", report)
        self._publish(taken, report)

    def _allow(self, seconds: float) -> None:
        self._checker.options["timeout"] = min(seconds, self._settings.timeout or seconds)

    def _rules(self) -> Rules:
        checker = self._checker
        slurm, acts = checker.config.slurm, not (self._settings.report_only or checker.config_is_broken)
        rules = rules_for(checker.checks, checker.ids(slurm.drain), checker.ids(slurm.never_drain))
        return rules._replace(acts=acts, is_whole=not checker.notes)

    def _publish(self, snapshot: Snapshot, report: Report) -> None:
        def leave_for_containers(path: str) -> None:
            os.umask(0o022)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, dump_snapshot(snapshot))

        try:
            if self._settings.is_prolog:
                in_time(self._deadline.for_an_errand(), leave_for_containers, self._settings.host_file)
        except InputError as error:
            self._log(f"the host's snapshot was not left: {error}")
        self._allow(self._deadline.for_an_errand())
        try:
            # There is no job here, whose shape or plan could be shown.
            self._checker.deliver(report._replace(heading=report.heading[:1], plan={**report.plan, "backend": None}))
        except InputError as error:
            self._log(str(error))
