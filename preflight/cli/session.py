"""The steps from options to a written report, which `check`, `run` and `snapshot` share."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TextIO, TypeVar

from preflight.cli.options import job_flags
from preflight.cli.output import render, wants_colour, write
from preflight.engine import plugins
from preflight.engine.catalog import all_checks, matching
from preflight.engine.gather import gather
from preflight.engine.plugins import Plugins
from preflight.facts.job import Job
from preflight.facts.site import SiteConfig
from preflight.facts.snapshot import Snapshot
from preflight.findings.check import Check
from preflight.findings.results import Report
from preflight.job import apply_flags, read_job
from preflight.predict.same_host import is_on_the_host
from preflight.probes import Probing
from preflight.probes.program.launcher_files import read_launcher_file
from preflight.report.terminal import Style
from preflight.system.children import in_time
from preflight.system.launch import offer
from preflight.text.errors import InputError

DEFAULT_CONFIG = "/etc/preflight.toml"
DEFAULT_HOST = "/run/preflight/host.json"
_FILE_SECONDS = 10.0
T = TypeVar("T")


class Session:
    """With `forgiving`, a setting that cannot be used becomes a note in the report rather than an error."""

    def __init__(self, options: dict[str, Any], forgiving: bool = False) -> None:
        self.options = options
        self.notes: list[str] = []
        self._forgiving = forgiving
        self.config_is_broken = False
        self.started = time.monotonic()
        # done on leaving the session, once the report is out
        self.last_acts: list[Callable[[], None]] = []

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        for act in self.last_acts:
            act()

    @contextlib.contextmanager
    def tolerating(self, always: bool = False) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not (self._forgiving or always):
                raise
            self.notes.append(f"ignored: {error}")

    def _using(self, use: Callable[[str], T], path: str) -> T:
        """A file of preflight's own that does not answer must not keep a job from starting."""
        return in_time(self.options.get("timeout") or _FILE_SECONDS, use, path) if self._forgiving else use(path)

    def read_job(self, launch: Sequence[str]) -> tuple[Job, dict[str, str]]:
        seconds = self.options.get("timeout") or _FILE_SECONDS
        job, variables = read_job(launch, os.environ, lambda path: read_launcher_file(path, seconds))
        job = job._replace(is_behind_script=os.environ.get("SLURM_TASK_PID") not in (None, str(os.getpid())))
        return apply_flags(job, job_flags(self.options)), variables

    def gather(self, job: Job, variables: Mapping[str, str], **settings: Any) -> Snapshot:
        probing = Probing(self.options["timeout"], self.options["deep"], commands=self.config.commands, **settings)
        return gather(job, variables, probing, self.config.policy, meanwhile=_load_judge)

    def take_snapshot(self, launch: Sequence[str], thorough: bool = False) -> Snapshot:
        return self.gather(*self.read_job(launch), thorough=thorough)

    def host(self, default: bool = True) -> Snapshot | None:
        named = self.options.get("host")
        if named or (default and os.path.lexists(DEFAULT_HOST)):
            from preflight.engine.snapshots import load_snapshot

            with self.tolerating(always=not named):
                return self._using(load_snapshot, named or DEFAULT_HOST)
        return None

    @cached_property
    def config(self) -> SiteConfig:
        named, is_replay = self.options.get("config"), self.options.get("snapshot")
        if not (named or (not is_replay and os.path.lexists(DEFAULT_CONFIG))):
            return SiteConfig()
        from preflight.engine.config import read_config

        def read(path: str) -> tuple[SiteConfig, list[InputError]]:
            unknown_keys: list[InputError] = []
            return read_config(path, names, unknown_keys.append if self._forgiving else _refuse), unknown_keys

        hostname = os.uname().nodename
        names = {hostname, hostname.partition(".")[0], os.environ.get("SLURMD_NODENAME", hostname)}
        self.config_is_broken = True
        with self.tolerating():
            config, unknown_keys = self._using(read, named or DEFAULT_CONFIG)
            self.notes += [f"ignored: {error}" for error in unknown_keys]
            self.config_is_broken = False
            return config
        return SiteConfig()

    @cached_property
    def plugins(self) -> Plugins:
        sources = []
        with self.tolerating():
            folder = self.options.get("checks_dir") or self.config.checks_dir
            sources = self._using(plugins.sources_in, folder) if folder else []
        loaded = plugins.load([*sources, *plugins.installed_sources()], self.options.get("timeout"))
        self.notes += loaded.problems
        return loaded

    @property
    def checks(self) -> dict[str, Check]:
        return all_checks() | self.plugins.checks

    @cached_property
    def _baseline(self) -> Snapshot | None:
        if self.options.get("baseline"):
            from preflight.engine.snapshots import load_snapshot

            with self.tolerating():
                return self._using(load_snapshot, self.options["baseline"])
        return None

    def ids(self, names: Sequence[str]) -> set[str]:
        found: set[str] = set()
        for name in names:
            with self.tolerating():
                found |= matching([name], self.checks)
        return found

    def selection(self) -> set[str] | None:
        """The ids to report, or None for all. The config's ids are checked here too, before any probe runs."""
        self.ids(self.config.check_names)
        only, skip = self.options["only"], self.options["skip"]
        if not (only or skip):
            return None
        return (self.ids(only) if only else set(self.checks)) - self.ids(skip)

    def judge(self, snapshot: Snapshot, host: Snapshot | None, selection: set[str] | None, **beside: Any) -> Report:
        from preflight.engine.judge import judge

        if host and not self.options.get("host") and is_on_the_host(snapshot, host):
            # The prolog leaves it for containers, and every job on the node finds it.
            host = None
        added = self.plugins._replace(timeout=self.options.get("timeout"), is_live=not self.options.get("snapshot"))
        report = judge(snapshot, host, selection, added, baseline=self._baseline, **beside)
        return report._replace(notes=tuple(dict.fromkeys((*self.notes, *report.notes))))

    def render(self, report: Report, format: str, stream: TextIO | None, brief: bool = False) -> str:
        style = Style(self.options["verbose"], wants_colour(stream), brief, time.monotonic() - self.started)
        return render(report, format, style, self.options["strict"])

    def deliver(self, report: Report) -> int:
        """Write the report where the options say, and return the exit status."""
        path = self.options["output"]
        self.write(self.render(report, self.options["format"], None if path else sys.stdout), path)
        return int(report.stops(self.options["strict"]))

    def write(self, text: str, path: str | None) -> None:
        if path and path != "-":
            self._using(lambda path: write(text, path), path)
        elif self._forgiving:
            offer(text, sys.stdout)
        else:
            write(text, path)


def _refuse(error: InputError) -> None:
    raise error


def _load_judge() -> None:
    all_checks()
    importlib.import_module("preflight.engine.judge")
