"""preflight bundle"""

from __future__ import annotations

import os

import click

from preflight.bundle import write_bundle
from preflight.cli import options as shared
from preflight.system.launch import tell
from preflight.text import printable, size


@click.command("bundle")
@shared.option("-o", "--output", metavar="FILE", required=True, help="The file to write.")
def command(output: str) -> None:
    """Write preflight as one executable file, for any image that has a Python."""
    oldest = write_bundle("/dev/stdout" if output == "-" else output)
    length = f", {size(os.path.getsize(output))}," if os.path.isfile(output) else ""
    tell(printable(f"wrote {output}{length} for Python {oldest} or later"))
