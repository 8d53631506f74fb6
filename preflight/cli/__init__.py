"""The commands. Each is a module of `commands`, imported only when it is the one asked for."""

from __future__ import annotations

import importlib
import io
import pkgutil
import sys
from collections.abc import Sequence

import click

from preflight import __version__
from preflight.cli import commands
from preflight.system.launch import tell
from preflight.text import printable
from preflight.text.errors import InputError

_OWN_OPTIONS = ("-h", "--help", "--version")
_BAD_INPUT = 2
_LAUNCHERS = ("torchrun", "python", "python3", "accelerate", "deepspeed", "srun", "mpirun")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            if cmd_name in _LAUNCHERS and not ctx.resilient_parsing:
                ctx.fail(f"To check and launch, write: preflight run -- {cmd_name} …")
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="preflight")
def _preflight() -> None:
    """Check a node before a distributed GPU job starts. With no command, `check` is meant.

    Every option has a variable: --nproc-per-node is PREFLIGHT_NPROC_PER_NODE.
    """


def run_cli(arguments: Sequence[str]) -> int:
    """The exit status."""
    # Whatever the locale says: XML and metrics must be UTF-8, and a "?" in a fix would change its meaning.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in _OWN_OPTIONS):
        arguments = ["check", *arguments]
    try:
        return int(_preflight.main(list(arguments), "preflight", standalone_mode=False) or 0)
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.ClickException as error:
        tell(printable(" ".join(error.format_message().split())))
    except InputError as error:
        tell(printable(str(error)))
    return _BAD_INPUT
