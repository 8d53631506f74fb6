"""preflight container"""

from __future__ import annotations

import os
from typing import Any

import click

from preflight.cli import options as shared
from preflight.cli.session import Session
from preflight.containers.config import Container
from preflight.containers.correction import corrected
from preflight.containers.correction.printed_line import secret_values, with_command
from preflight.containers.projection import scopes
from preflight.containers.readers.engine_defaults import read_engine_defaults
from preflight.containers.readers.files import read_files
from preflight.containers.readers.line import read_line
from preflight.containers.review import Reviewer, abridged
from preflight.containers.review.merging import merged
from preflight.facts.job import Job
from preflight.findings.results import Report
from preflight.job import JobFlags
from preflight.probes.root import Root
from preflight.text.errors import InputError
from preflight.text.redaction import redact

_SECONDS = 10.0


class _WholeText(click.types.StringParamType):
    """Of an option that may be repeated, the variable is still one value, spaces and all."""

    envvar_list_splitter = "\0"


_REPEATED = {"multiple": True, "type": _WholeText()}


@click.command("container", context_settings=shared.LAUNCH_SETTINGS)
@shared.option(
    "-f",
    "--file",
    metavar="PATH",
    **_REPEATED,
    help="A manifest, a Compose file, `docker inspect` output, or a folder of such files. May be repeated.",
)
@shared.option(
    "--name", metavar="NAME", **_REPEATED, help="A container of Docker, Podman or nerdctl; or one of those in --file."
)
@shared.option(
    "--pid", metavar="PID", multiple=True, type=click.IntRange(1, 1 << 22), help="A process in a running container."
)
@shared.option("--live", is_flag=True, help="Start the image with the same flags, to judge what it holds too.")
@shared.option("--host", metavar="FILE", help="Judge against this snapshot, not against this machine.")
@shared.job_options
@shared.site_options
@shared.selection_options
@shared.probe_options
@shared.report_options
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- docker run …]")
def command(words: tuple[str, ...], **options: Any) -> int:
    """Judge a container from outside, against its host. Without --live, nothing is started.

    After -- comes a line of docker, podman, nerdctl, apptainer, singularity, or srun --container-image.
    """
    files, names, pids = options["file"], options["name"], options["pid"]
    if sum(map(bool, (words, files or names, pids))) != 1 or len({*names, *pids}) > 1:
        raise InputError("name one container: a command after --, or --file, --name or --pid")
    if options["live"] and not words:
        raise InputError("--live needs the command that starts the container, after --")
    inquiry = _Inquiry(options)
    if words:
        try:
            report = inquiry.of_line(words)
        except InputError as error:
            # The engine's own message, under --live, may repeat a secret without its name.
            raise InputError(redact(str(error), secret_values(words))) from None
    elif files:
        report = inquiry.of_files(files, next(iter(names), None))
    else:
        report = inquiry.of_running(next(iter(names), None), next(iter(pids), None))
    is_terse = options["format"] == "text" and not options["verbose"]
    return inquiry.session.deliver(abridged(report, inquiry.session.checks) if is_terse else report)


class _Inquiry:
    """Each way reads its input before the host is probed, so that bad input is refused at once."""

    def __init__(self, options: dict[str, Any]) -> None:
        # Policy and plugins take a saved host as they take `check --snapshot`. --deep is for the container.
        self.session, self._options = Session({**options, "snapshot": options["host"], "deep": False}), options
        self._shown, self._saved = self.session.selection(), self.session.host(default=False)
        if self._saved and options["config"]:
            self._saved = scopes.under_policy(self._saved, self.session.config.policy)
        self._caller = {**getattr(self._saved and self._saved.environment, "variables", {}), **os.environ}

    def _reviewer(self, configs: list[Container]) -> Reviewer:
        host = self._saved or self.session.gather(Job(), os.environ, thorough=True)
        reviewer = Reviewer(
            host, self.session.checks, shared.job_flags(self._options), shown=self._shown, judging=self.session.judge
        )
        reviewer = reviewer._replace(is_host_named=bool(self._saved))
        runtimes = {config.runtime for config in configs}
        if self._saved or len(runtimes) > 1:
            return reviewer
        return reviewer._replace(defaults=read_engine_defaults(runtimes.pop(), Root()))

    def of_files(self, paths: tuple[str, ...], name: str | None) -> Report:
        configs = read_files(paths, self._caller, name)
        reviewer = self._reviewer(configs)
        return merged([reviewer.review(config) for config in configs], configs)

    def of_line(self, words: tuple[str, ...]) -> Report:
        line = read_line(words, self._caller)
        reviewer, inside = self._reviewer([line.config]), None
        if self._options["live"] and not line.config.refused:
            from preflight.containers.projection.live import take_live_snapshot, with_hosts_facts

            projected = reviewer.project(line.config).snapshot
            taken = take_live_snapshot(line, self._options["python"], _passed_on(self._options, projected.job))
            reviewer, inside = reviewer.having_seen(taken, line.config), with_hosts_facts(taken, projected)
        report = reviewer.review(line.config, inside)
        mended = corrected(line, reviewer, self._caller, report)
        return with_command(report, mended, self._caller) if mended else report

    def of_running(self, name: str | None, pid: int | None) -> Report:
        from preflight.containers.projection import running

        seconds, inspected = self._options["timeout"] or _SECONDS, None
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


def _passed_on(options: dict[str, Any], job: Job) -> list[str]:
    """preflight's own options, and the GPUs that the line asks for, for the snapshot that is taken inside."""
    values = {name: options[name] for name in (*JobFlags._fields, "timeout") if name in options}
    values["nnodes"] = values["nnodes"] and ":".join(map(str, values["nnodes"]))
    values["reach"] = ",".join(values["reach"]) or None
    values["gpus"] = job.gpus
    given = [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]
    return given + ["--deep"] * options["deep"]
