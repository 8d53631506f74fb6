"""preflight slurm prolog, preflight slurm health"""

from __future__ import annotations

from typing import Any

import click

from preflight.cli import options as shared
from preflight.cli.session import DEFAULT_HOST, Session
from preflight.health.slurm.hook import Hook, Settings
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
def prolog(**options: Any) -> int:
    """Before a job: drain the node if it has a fault, and leave its snapshot for containers."""
    return _run(options, is_prolog=True)


@command.command(cls=shared.Forgiving)
@_options
def health(**options: Any) -> int:
    """Now and then: drain the node if it has a fault, and resume it once that has passed."""
    return _run(options, is_prolog=False)


def _run(options: dict[str, Any], is_prolog: bool) -> int:
    chosen = {name: options[name] for name in ("report_only", "deadline", "timeout", "state_dir")}
    session = Session({**options, "deep": False, "strict": False}, forgiving=True)
    return NODE_FAULT if Hook(session, Settings(is_prolog, host_file=DEFAULT_HOST, **chosen)).run() else 0
