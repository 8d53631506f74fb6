"""preflight slurm prolog, preflight slurm health"""

from __future__ import annotations

from typing import Any

import click

from preflight.cli import options as shared
from preflight.health.slurm.hook import Hook
from preflight.system.launch import NODE_FAULT

_options = shared.together(
    shared.option("--report-only", is_flag=True, help="Log what would be done, and drain and resume nothing."),
    shared.option("--deadline", metavar="SECONDS", default="55", callback=shared.seconds, help="For all of it [55]."),
    shared.option("--state-dir", metavar="DIR", default="/var/lib/preflight", help="[/var/lib/preflight]"),
    shared.site_options,
    shared.selection_options,
    shared.timeout_option,
    shared.format_options,
)


@click.group("slurm")
def command() -> None:
    """Judge the node alone, by Slurm's rules: exit 10 on a node fault, and otherwise 0."""


@command.command(cls=shared.Forgiving)
@_options
def prolog(**given: Any) -> int:
    """Before a job: drain the node if it has a fault, and leave its snapshot for containers."""
    return _run(is_prolog=True, **given)


@command.command(cls=shared.Forgiving)
@_options
def health(**given: Any) -> int:
    """Now and then: drain the node if it has a fault, and resume it once that has passed."""
    return _run(is_prolog=False, **given)


def _run(is_prolog: bool, report_only: bool, deadline: float, state_dir: str, **given: Any) -> int:
    return NODE_FAULT if Hook(shared.typed(given), is_prolog, deadline).run(state_dir, report_only) else 0
