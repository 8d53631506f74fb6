"""preflight cluster"""

from __future__ import annotations

from typing import Any

import click

from preflight.cli import options as shared
from preflight.cli.session import Session
from preflight.cli.together import check_together


@click.command("cluster", context_settings=shared.LAUNCH_SETTINGS)
@shared.job_options
@shared.wait_option
@shared.host_option
@shared.site_options
@shared.selection_options
@shared.probe_options
@shared.report_options
@shared.launch_command
def command(launch: tuple[str, ...], **options: Any) -> int:
    """Meet the job's other nodes, compare them, and test every path.

    Start it once on each node, as the job would be started. It launches nothing.
    """
    with Session(options) as session:
        decision = check_together(session, launch, launching=False)
        if decision.report and not (decision.is_repeat and options["format"] != "json" and not options["output"]):
            session.deliver(decision.report)
    return int(decision.stops)
