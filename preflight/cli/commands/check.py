"""preflight check"""

from __future__ import annotations

from typing import Any

import click

from preflight.cli import options as shared
from preflight.cli.session import Session
from preflight.facts.node import Environment
from preflight.facts.snapshot import Snapshot
from preflight.job import apply_flags, read_job
from preflight.probes.node.environment import read_environment


@click.command("check", context_settings=shared.LAUNCH_SETTINGS)
@shared.job_options
@shared.option("--snapshot", metavar="FILE", help="Judge a saved snapshot instead of this node.")
@shared.host_option
@shared.site_options
@shared.selection_options
@shared.probe_options
@shared.report_options
@shared.launch_command
def command(launch: tuple[str, ...], **options: Any) -> int:
    """Check this node, for the job that LAUNCH would start."""
    session = Session(options)
    selection, saved = session.selection(), options["snapshot"]
    host = session.host(default=not saved)
    snapshot = _replayed(saved, launch, options) if saved else session.take_snapshot(launch)
    if saved and options["config"]:
        snapshot = snapshot._replace(policy=session.config.policy)
    return session.deliver(session.judge(snapshot, host, selection))


def _replayed(path: str, launch: tuple[str, ...], options: dict[str, Any]) -> Snapshot:
    """The saved snapshot, with whatever this command line says of the job."""
    from preflight.engine.snapshots import load_snapshot

    snapshot = load_snapshot(path)
    if launch and isinstance(snapshot.environment, Environment):
        # A launcher's own files cannot be looked for on that machine, so they may be there.
        job, variables = read_job(launch, snapshot.environment.variables, lambda _: True)
        snapshot = snapshot._replace(job=job, environment=read_environment(variables))
    return snapshot._replace(job=apply_flags(snapshot.job, shared.job_flags(options)))
