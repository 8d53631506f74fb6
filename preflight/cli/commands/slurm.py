"""preflight slurm prolog, preflight slurm health"""

from __future__ import annotations

import os
import signal
import socket
import syslog
from typing import Any, NoReturn

import click

from preflight.cli import options as shared
from preflight.cli.session import DEFAULT_HOST, Session
from preflight.errors import InputError
from preflight.facts.job import Job
from preflight.facts.snapshot import Snapshot
from preflight.health import draining, memory
from preflight.health.slurm import scope
from preflight.health.slurm.controller import Controller
from preflight.health.state import Store
from preflight.launch import NODE_FAULT, tell
from preflight.runner.catalog import all_checks
from preflight.runner.results import Report
from preflight.storage import dump_snapshot, write_atomically
from preflight.text import printable

# The probes get this share of the deadline; the rest is for plugins and scontrol.
_PROBE_SHARE = 0.7
_JOB_FAMILIES = ("net", "cluster", "limits", "launch")

_options = shared.together(
    shared.option("--report-only", is_flag=True, help="Log what would be done, and drain and resume nothing."),
    shared.option("--deadline", metavar="SECONDS", default="55", callback=shared.seconds, help="For all of it [55]."),
    shared.option("--state-dir", metavar="DIR", default="/var/lib/preflight", help="[/var/lib/preflight]"),
    shared.site_options,
    shared.selection_options,
    shared.timeout_option,
    shared.format_options,
)


class _OutOfTime(BaseException):
    pass


@click.group("slurm")
def command() -> None:
    """Judge the node alone, by Slurm's rules: exit 10 on a node fault, and otherwise 0."""


@command.command(cls=shared.Forgiving)
@_options
def prolog(**options: Any) -> int:
    """Before a job: drain the node if it has a fault, and leave its snapshot for containers."""
    return _guarded(options, is_prolog=True)


@command.command(cls=shared.Forgiving)
@_options
def health(**options: Any) -> int:
    """Now and then: drain the node if it has a fault, and resume it once that has passed."""
    return _guarded(options, is_prolog=False)


def _log(message: str, priority: int = syslog.LOG_WARNING) -> None:
    syslog.syslog(priority, printable(message))
    if priority <= syslog.LOG_WARNING:
        tell(printable(message))


def _guarded(options: dict[str, Any], is_prolog: bool) -> int:
    def give_up(*_: object) -> NoReturn:
        raise _OutOfTime

    syslog.openlog("preflight", syslog.LOG_PID, syslog.LOG_DAEMON)
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, options["deadline"])
    try:
        return _Round(options, is_prolog).run()
    except _OutOfTime:
        _log(f"gave up after the deadline of {options['deadline']:g} s")
    except Exception as error:
        _log(f"internal error, so nothing is drained: {error!r}")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return 0


class _Round:
    def __init__(self, options: dict[str, Any], is_prolog: bool) -> None:
        self._is_prolog = is_prolog
        self._idle_gpus = scope.idle_gpus(os.environ, is_prolog)
        for name in scope.job_variables(os.environ):
            del os.environ[name]
        timeout = options["timeout"] or _PROBE_SHARE * options["deadline"]
        self._session = Session({**options, "timeout": timeout, "deep": False, "strict": False}, forgiving=True)
        config = self._session.config
        self._opted_in = self._session.ids(config.slurm.drain)
        self._draining = (draining.DRAINING | self._opted_in) - self._session.ids(config.slurm.never_drain)
        self._acts = not options["report_only"] and not self._session.config_is_broken
        node = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
        self._store, self._controller = Store(options["state_dir"], node, _log), Controller(node, config.slurm, _log)

    def run(self) -> int:
        session = self._session
        taken = session.gather(Job(), os.environ, counters=True)
        if self._is_prolog:
            self._leave_for_containers(taken)
        with self._store.locked():
            report, is_faulty = self._settle(scope.as_the_node(taken, self._idle_gpus))
        for line in (
            *report.notes,
            *(
                f"{each.status} {each.id}: {each.summary}: {each.observed}"
                for each in report.results
                if each.is_problem
            ),
        ):
            _log(line, syslog.LOG_NOTICE)
        _log(f"{'prolog' if self._is_prolog else 'health'}: {report.verdict}", syslog.LOG_INFO)
        try:
            # There is no job here, whose shape or plan could be shown.
            session.deliver(report._replace(heading=report.heading[:1], plan={**report.plan, "backend": None}))
        except InputError as error:
            _log(str(error))
        return NODE_FAULT if is_faulty and self._acts else 0

    def _leave_for_containers(self, snapshot: Snapshot) -> None:
        os.umask(0o022)
        try:
            os.makedirs(os.path.dirname(DEFAULT_HOST), exist_ok=True)
            write_atomically(DEFAULT_HOST, dump_snapshot(snapshot))
        except (OSError, InputError) as error:
            _log(f"the host's snapshot was not left: {error}")

    def _settle(self, snapshot: Snapshot) -> tuple[Report, bool]:
        state = memory.brought_up_to(self._store.load(), snapshot)
        node = self._controller.state() if state.drain and self._acts else None
        if node and not node.is_out:
            _log("an administrator has resumed the node, so its earlier faults are forgotten")
            state = memory.brought_up_to(memory.forgiven(state, snapshot), snapshot)
        elif node and not draining.is_ours(node):
            state = state._replace(drain=None)

        report = self._session.judge(memory.recalled(snapshot, state), None, self._shown())
        report, held = memory.with_events_held(report, state, self._draining)
        # An event seen in the shadow mode must not drain the node weeks later.
        state = held if self._acts else state
        found = draining.faults(report, self._draining, self._opted_in)
        if not found and not any(each.id == "node.lost" and each.status != "pass" for each in report.results):
            state = memory.learnt(state, snapshot)
        if found and not self._acts:
            _log(f"would drain: {draining.reason_for(found)}")
        elif found:
            state = state._replace(drain=draining.drain(self._controller, found, state.drain, _log))
        elif state.drain and self._acts and not self._is_prolog:
            state = state._replace(drain=draining.count_pass(self._controller, report, state.drain, _log))
        self._store.save(state)
        return report, bool(found)

    def _shown(self) -> set[str]:
        blames = {check.id: check.blame for check in all_checks().values() if check.family not in _JOB_FAMILIES}
        blames |= {each.id: each.blame for each in self._session.plugins}
        selection = self._session.selection()
        return {id for id, blame in blames.items() if "node" in blame and (selection is None or id in selection)}
