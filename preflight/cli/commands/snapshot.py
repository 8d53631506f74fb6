"""preflight snapshot"""

from __future__ import annotations

from typing import Any

import click

from preflight.cli import options as shared
from preflight.engine.session import Session
from preflight.engine.snapshots import dump_snapshot
from preflight.report.output import write


@click.command("snapshot", context_settings=shared.LAUNCH_SETTINGS)
@shared.job_options
@shared.config_option
@shared.probe_options
@shared.output_option
@shared.launch_command
def command(launch: tuple[str, ...], **given: Any) -> None:
    """Write this node's facts as JSON, to judge or compare later."""
    session = Session(shared.typed(given))
    write(dump_snapshot(session.snapshot(launch, thorough=True)), session.options.output)
