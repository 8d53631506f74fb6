"""The options that several commands share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import click

from preflight.engine.options import Options
from preflight.job import JobFlags
from preflight.job.values import node_range, positive, split_endpoint
from preflight.system.launch import tell
from preflight.text import printable

Decorator = Callable[[Any], Any]

# What follows the first plain word belongs to the launch command.
LAUNCH_SETTINGS = {"allow_interspersed_args": False}
_LONGEST_SECONDS = 86_400


class Forgiving(click.Command):
    """A wrong PREFLIGHT_* variable, perhaps baked into an image, must not stop a job or drain a node."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.BadParameter as error:
            variable = error.param.envvar if error.param else None
            # The job still gets it: its variables are taken from /proc.
            if not isinstance(variable, str) or os.environ.pop(variable, None) is None:
                raise
            ctx.params.clear()
            rest = self.parse_args(ctx, args)
            tell(printable(f"ignoring {variable}: {error.message}"))
            return rest


def option(*names: str, **settings: Any) -> Decorator:
    """An option that also has a PREFLIGHT_* variable, since a baked entrypoint takes no flags."""
    name = next(name for name in names if name.startswith("--"))
    return click.option(*names, envvar="PREFLIGHT_" + name[2:].upper().replace("-", "_"), **settings)


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def parsed(parse: Callable[[str], object], expected: str) -> Callable[[object, object, Any], object]:
    """A callback for a value that `parse` turns into None where it is wrong."""

    def one(text: str) -> object:
        value = parse(text)
        if value is None:
            raise click.BadParameter(f"{text!r} is not {expected}")
        return value

    def callback(_context: object, _parameter: object, given: Any) -> object:
        if isinstance(given, tuple):
            return tuple(one(item) for text in given for item in text.split(",") if item)
        return None if given is None else one(given)

    return callback


def _ranks(text: str) -> str | None:
    return text if text in ("gpu", "cpu", "auto") else str(positive(text) or "") or None


def _host(text: str) -> str | None:
    endpoint = split_endpoint(f"{text}:1")
    return endpoint[0] if endpoint else None


def _endpoint(text: str) -> str | None:
    endpoint = split_endpoint(text)
    return text.strip() if endpoint and endpoint[1] else None


def _seconds(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 < value <= _LONGEST_SECONDS else None


seconds = parsed(_seconds, f"a number of seconds above 0 and up to {_LONGEST_SECONDS}")
launch_command = click.argument("launch", nargs=-1, type=click.UNPROCESSED, metavar="[-- LAUNCH…]")

_RANKS, _HOST = parsed(_ranks, "a count, gpu, cpu or auto"), parsed(_host, "a host name or address")
job_options = together(
    option("--nnodes", metavar="N", callback=parsed(node_range, "N or MIN:MAX"), help="Nodes in the job."),
    option("--nproc-per-node", "--nproc_per_node", metavar="N", callback=_RANKS, help="Ranks on this node."),
    option("--node-rank", "--node_rank", metavar="N", type=click.IntRange(0), help="This node's rank."),
    option("--master-addr", "--master_addr", metavar="HOST", callback=_HOST, help="The master."),
    option("--master-port", "--master_port", metavar="PORT", type=click.IntRange(0, 65535), help="Its port."),
    option("--gpus", metavar="N", type=click.IntRange(0), help="GPUs that the job needs on this node."),
    option("--python", metavar="PATH", help="The job's interpreter."),
    option(
        "--backend", type=click.Choice(["auto", "nccl", "gloo"]), help="auto: NCCL if a GPU is present or asked for."
    ),
    option(
        "--reach", metavar="HOST:PORT", multiple=True, callback=parsed(_endpoint, "HOST:PORT"), help="Test this path."
    ),
)
timeout_option = option(
    "--timeout", metavar="SECONDS", callback=seconds, help="For each probe [10; 90 for the GPU driver]."
)
probe_options = together(
    timeout_option,
    option("--deep", is_flag=True, help="Also do real work: imports, kernels, copies, an all-reduce between nodes."),
)
output_option = option("-o", "--output", metavar="FILE", help="Write to this file.")
_FORMATS = click.Choice(["text", "json", "junit", "prometheus", "html", "github"])
format_options = together(
    option("--format", type=_FORMATS, default="text", help="Of the report."),
    output_option,
    option("-v", "--verbose", is_flag=True, help="Show every result."),
)
report_options = together(format_options, option("--strict", is_flag=True, help="Exit 1 on a warning too."))
config_option = option("--config", metavar="FILE", help="The site's policy [/etc/preflight.toml].")
checks_dir_option = option("--checks-dir", metavar="DIR", help="Also run the checks in this folder's Python files.")
site_options = together(
    config_option,
    checks_dir_option,
    option("--baseline", metavar="FILE", help="Hold the node to a good one's snapshot."),
)
selection_options = together(
    option("--only", metavar="ID", multiple=True, callback=parsed(str, "an id"), help="Only this check or family."),
    option("--skip", metavar="ID", multiple=True, callback=parsed(str, "an id"), help="Not this check or family."),
)
wait_option = option("--wait", metavar="SECONDS", default="120", callback=seconds, help="For the other nodes [120].")
host_option = option("--host", metavar="FILE", help="Compare with the host's snapshot [/run/preflight/host.json].")
judging_options = together(site_options, selection_options, probe_options, report_options)


def typed(given: dict[str, Any]) -> Options:
    """From what click has parsed, less the options that the command takes by name."""
    job = JobFlags(**{name: given[name] for name in JobFlags._fields if name in given})
    return Options(job, **{name: value for name, value in given.items() if name not in JobFlags._fields})
