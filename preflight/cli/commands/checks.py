"""preflight checks"""

from __future__ import annotations

import json
from typing import Any

import click

from preflight.cli import options as shared
from preflight.engine.session import Session
from preflight.report import reference
from preflight.report.output import write


@click.command("checks")
@click.option("--format", type=click.Choice(["text", "json", "markdown"]), default="text", help="Of the list.")
@click.option("-o", "--output", metavar="FILE", help="Write to this file.")
@shared.config_option
@shared.checks_dir_option
@click.argument("name", required=False, metavar="[ID]")
def command(name: str | None, format: str, output: str | None, **given: Any) -> None:
    """List the checks, or show one's page."""
    session = Session(shared.typed(given))
    ids = session.ids([name]) if name else None
    checks = [check for check in session.checks.values() if ids is None or check.id in ids]
    if format == "json":
        entries = [{"id": check.id, "title": reference.title(check), "page": check.page} for check in checks]
        text = json.dumps({"format": 1, "kind": "checks", "checks": entries}, indent=1) + "\n"
    elif format == "markdown":
        text = reference.markdown(checks)
    elif name and "." in name:
        text = f"{name}\n\n{reference.page(checks[0])}"
    else:
        text = reference.listing(checks)
    write(text, output)
