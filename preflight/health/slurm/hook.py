"""A prolog or a health check from start to end. The node is drained before anything is written that could block."""

from __future__ import annotations

import os
import socket
from functools import partial

from preflight.engine.options import Options
from preflight.engine.session import DEFAULT_HOST, Session
from preflight.engine.snapshots import dump_snapshot
from preflight.facts.job import Job
from preflight.facts.snapshot import Snapshot
from preflight.findings.results import Report
from preflight.health.deadline import Deadline, OutOfTime
from preflight.health.draining import Rules, rules_for
from preflight.health.keeper import Keeper
from preflight.health.log import Log
from preflight.health.slurm import scope
from preflight.health.slurm.controller import Controller
from preflight.health.state import Store
from preflight.report.output import deliver
from preflight.system.children import in_time
from preflight.system.files import write_atomically
from preflight.text.errors import InputError

# Of the time that is left. The last is for each of the config, the plugins and a baseline.
_PROCESSES_SHARE, _PROBE_SHARE, _WAITING_SHARE = 0.05, 0.7, 0.4
_LAST_WORDS_SECONDS = 0.5


class Hook:
    def __init__(self, options: Options, is_prolog: bool, seconds: float) -> None:
        self._is_prolog, self._deadline, self._log = is_prolog, Deadline(seconds), Log()
        self._session = Session(options, forgiving=True, allowance=self._allowance)
        self._keeper: Keeper | None = None
        self._is_settled = False

    def run(self, state_dir: str, report_only: bool) -> bool:
        """Whether the node has a fault that no job should meet."""
        try:
            with self._deadline.enforced():
                self._run(state_dir, report_only)
        except OutOfTime:
            self._log(f"gave up after the deadline of {self._deadline.seconds:g} s")
        except Exception as error:
            self._log(f"internal error: {error!r}")
        self._log.flush(max(_LAST_WORDS_SECONDS, self._deadline.share(0.5)))
        return bool(self._keeper and self._keeper.refuses_jobs)

    def _run(self, state_dir: str, report_only: bool) -> None:
        session, is_prolog, deadline = self._session, self._is_prolog, self._deadline
        idle_gpus: set[int] | None = scope.gpus_of_the_job(os.environ) if is_prolog else set()
        for name in scope.job_variables(os.environ):
            del os.environ[name]
        was_idle = not is_prolog and scope.is_without_jobs(deadline.share(_PROCESSES_SHARE))
        # Never cut short by an earlier step, since a driver that has not answered by then counts as hung.
        timeout = session.options.timeout or _PROBE_SHARE * deadline.seconds
        taken = session.gather(Job(), os.environ, timeout=timeout, counters=True)
        # A job may have started meanwhile.
        if was_idle and scope.is_without_jobs(deadline.share(_PROCESSES_SHARE)):
            idle_gpus = None

        node = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
        store = Store(state_dir, node, deadline, self._log)
        controller = Controller(node, session.config.slurm, is_prolog, deadline, self._log)
        shown = session.selected(lambda check: "node" in check.blame and not check.needs_a_job)
        judge = partial(session.judge, host=None, selection=shown)
        self._keeper = Keeper(self._rules(report_only), store, controller, self._log)
        report = self._keeper.settle(scope.as_the_node(taken, idle_gpus), judge, may_resume=not is_prolog)
        self._is_settled = True
        self._log.summarise("prolog" if is_prolog else "health", report)
        self._publish(taken, report)

    def _allowance(self) -> float:
        return self._deadline.for_an_errand() if self._is_settled else self._deadline.share(_WAITING_SHARE)

    def _rules(self, report_only: bool) -> Rules:
        session = self._session
        slurm, acts = session.config.slurm, not (report_only or session.config_is_broken)
        rules = rules_for(session.checks, session.ids(slurm.drain), session.ids(slurm.never_drain))
        return rules._replace(acts=acts, is_whole=not session.notes)

    def _publish(self, snapshot: Snapshot, report: Report) -> None:
        def leave_for_containers(path: str) -> None:
            os.umask(0o022)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomically(path, dump_snapshot(snapshot))

        try:
            if self._is_prolog:
                in_time(self._deadline.for_an_errand(), leave_for_containers, DEFAULT_HOST)
        except InputError as error:
            self._log(f"the host's snapshot was not left: {error}")
        try:
            # There is no job here, whose shape or plan could be shown.
            deliver(report._replace(heading=report.heading[:1], plan={**report.plan, "backend": None}), self._session)
        except InputError as error:
            self._log(str(error))
