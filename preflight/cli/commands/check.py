"""preflight check"""

from __future__ import annotations

from typing import Any

import click

from preflight.cli import options as shared
from preflight.engine.session import Session
from preflight.report.output import deliver


@click.command("check", context_settings=shared.LAUNCH_SETTINGS)
@shared.job_options
@shared.option("--snapshot", metavar="FILE", help="Judge a saved snapshot instead of this node.")
@shared.host_option
@shared.judging_options
@shared.launch_command
def command(launch: tuple[str, ...], **given: Any) -> int:
    """Check this node, for the job that LAUNCH would start."""
    session = Session(shared.typed(given))
    selection, host = session.selection(), session.host()
    return deliver(session.judge(session.snapshot(launch), host, selection), session)
