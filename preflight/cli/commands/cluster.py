"""preflight cluster"""

from __future__ import annotations

from typing import Any

import click

from preflight.cli import options as shared
from preflight.cluster.together import check_together
from preflight.engine.session import Session
from preflight.report.output import deliver


@click.command("cluster", context_settings=shared.LAUNCH_SETTINGS)
@shared.job_options
@shared.wait_option
@shared.host_option
@shared.judging_options
@shared.launch_command
def command(launch: tuple[str, ...], **given: Any) -> int:
    """Meet the job's other nodes, compare them, and test every path.

    Start it once on each node, as the job would be started. It launches nothing.
    """
    options = shared.typed(given)
    session = Session(options)
    with check_together(session, launch, launching=False) as decision:
        if decision.report and not (decision.is_repeat and options.format != "json" and not options.output):
            deliver(decision.report, session)
    return int(decision.stops)
