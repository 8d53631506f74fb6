"""Judges a container from its files, its command line or its process, against a saved host or this machine."""

from __future__ import annotations

import os

from preflight.containers.config import Container
from preflight.containers.correction import corrected
from preflight.containers.correction.printed_line import secret_values, with_command
from preflight.containers.projection import scopes
from preflight.containers.readers.engine_defaults import read_engine_defaults
from preflight.containers.readers.files import read_files
from preflight.containers.readers.line import read_line
from preflight.containers.review import Reviewer
from preflight.containers.review.merging import merged
from preflight.engine.options import Options
from preflight.engine.session import Session
from preflight.facts.job import Job
from preflight.findings.results import Report
from preflight.probes.root import Root
from preflight.report.quotes import with_quotes
from preflight.text.errors import InputError
from preflight.text.redaction import redact

_SECONDS = 10.0


class Inquiry:
    """Each way reads its input before the host is probed, so that bad input is refused at once."""

    def __init__(self, options: Options) -> None:
        # Policy and plugins take a saved host as they take `check --snapshot`. --deep is for the container.
        self.session, self._options = Session(options._replace(snapshot=options.host, deep=False)), options
        self._shown, self._saved = self.session.selection(), self.session.host() if options.host else None
        if self._saved and options.config:
            self._saved = scopes.under_policy(self._saved, self.session.config.policy)
        self._caller = {**getattr(self._saved and self._saved.environment, "variables", {}), **os.environ}

    def _reviewer(self, configs: list[Container]) -> Reviewer:
        host = self._saved or self.session.gather(Job(), os.environ, thorough=True)
        reviewer = Reviewer(host, self.session.checks, self._options.job, shown=self._shown, judging=self.session.judge)
        reviewer = reviewer._replace(is_host_named=bool(self._saved))
        runtimes = {config.runtime for config in configs}
        if self._saved or len(runtimes) > 1:
            return reviewer
        return reviewer._replace(defaults=read_engine_defaults(runtimes.pop(), Root()))

    def of_files(self, paths: tuple[str, ...], name: str | None) -> Report:
        configs = read_files(paths, self._caller, name)
        reviewer = self._reviewer(configs)
        return with_quotes(merged([reviewer.review(config) for config in configs], configs))

    def of_line(self, words: tuple[str, ...], live: bool) -> Report:
        try:
            return self._of_line(words, live)
        except InputError as error:
            # The engine's own message, under --live, may repeat a secret without its name.
            raise InputError(redact(str(error), secret_values(words))) from None

    def _of_line(self, words: tuple[str, ...], live: bool) -> Report:
        line = read_line(words, self._caller)
        if live and line.is_in_script:
            raise InputError("--live needs the container's own line, without the shell around it")
        reviewer, inside = self._reviewer([line.config]), None
        if live and not line.config.refused:
            from preflight.containers.projection.live import take_live_snapshot, with_hosts_facts

            projected = reviewer.project(line.config).snapshot
            taken = take_live_snapshot(line, self._options.job.python, _passed_on(self._options, projected.job))
            reviewer, inside = reviewer.having_seen(taken, line.config), with_hosts_facts(taken, projected)
        report = reviewer.review(line.config, inside)
        mended = None if line.is_in_script else corrected(line, reviewer, self._caller, report)
        return with_command(report, mended, self._caller) if mended else report

    def of_running(self, name: str | None, pid: int | None) -> Report:
        from preflight.containers.projection import running

        seconds, inspected = self._options.timeout or _SECONDS, None
        if name:
            inspected, pid = running.inspect(name, seconds)
            if pid is None:
                config = inspected.noting("it does not run on this machine, so only its config is judged")
                config = config._replace(is_remote=os.environ.get("DOCKER_HOST", "").startswith(("tcp:", "ssh:")))
                return merged([self._reviewer([config]).review(config)], [config])
        config = running.config_of(pid or 0, inspected)
        reviewer = self._reviewer([config])
        inside = running.measured(pid or 0, config, reviewer.project(config), seconds)
        return merged([reviewer.review(config, inside)], [config])


def _passed_on(options: Options, job: Job) -> list[str]:
    """preflight's own options, and the GPUs that the line asks for, for the snapshot that is taken inside."""
    nnodes, reach = options.job.nnodes and ":".join(map(str, options.job.nnodes)), ",".join(options.job.reach) or None
    values = {**options.job._asdict(), "nnodes": nnodes, "reach": reach, "gpus": job.gpus, "timeout": options.timeout}
    given = [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]
    return given + ["--deep"] * options.deep
