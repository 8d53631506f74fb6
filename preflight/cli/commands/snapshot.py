"""preflight snapshot"""

from __future__ import annotations

from typing import Any

import click

from preflight.cli import options as shared
from preflight.cli.output import write
from preflight.cli.session import Session
from preflight.engine.snapshots import dump_snapshot


@click.command("snapshot", context_settings=shared.LAUNCH_SETTINGS)
@shared.job_options
@shared.config_option
@shared.probe_options
@shared.output_option
@shared.launch_command
def command(launch: tuple[str, ...], **options: Any) -> None:
    """Write this node's facts as JSON, to judge or compare later."""
    write(dump_snapshot(Session(options).take_snapshot(launch, thorough=True)), options["output"])
