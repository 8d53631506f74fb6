"""The public Python interface: what a plugin imports, and a way to run the checks from a script."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from preflight import probes
from preflight.findings import Finding, fail, ok, skip, unknown, warn
from preflight.findings.check import check
from preflight.findings.fixes import Advice, SetVariable
from preflight.probes import Function
from preflight.text.errors import InputError

__all__ = [
    "Advice",
    "Finding",
    "InputError",
    "NodeNotReady",
    "SetVariable",
    "check",
    "check_node",
    "fail",
    "ok",
    "probe",
    "require_node",
    "skip",
    "unknown",
    "warn",
]


class NodeNotReady(RuntimeError):
    """A check failed. `report` is the whole report."""

    def __init__(self, report: dict[str, Any]) -> None:
        failures = (result for result in report["results"] if result["status"] == "fail")
        super().__init__("; ".join(f"{each['id']}: {each['summary']} ({each['observed']})" for each in failures))
        self.report = report


def probe(function: Function) -> Function:
    """Declare a plugin's own probe. A check of the same file asks for its result by naming it as a parameter."""
    return probes.probe(function.__name__, probes.MACHINE)(function)


def check_node(launch: Sequence[str] = (), **options: object) -> dict[str, Any]:
    """The JSON report of `preflight check`, whose options are the keywords: `nproc_per_node=8, skip=["ucx"]`.

    It runs in a new process, since the probes fork and the caller may have threads or CUDA.
    """
    flags = []
    for name, value in {"python": sys.executable, **options, "format": "json", "output": "-"}.items():
        flag = "--" + name.replace("_", "-")
        values = value if isinstance(value, (list, tuple)) else [value]
        flags += [
            flag if each is True else f"{flag}={each}" for each in values if each is not None and each is not False
        ]
    program = f"import sys; sys.path[:] = {sys.path!r}; from preflight.__main__ import main; main()"
    finished = subprocess.run(
        [sys.executable, "-c", program, "check", *flags, "--", *launch], capture_output=True, text=True
    )
    if finished.returncode not in (0, 1) or not finished.stdout:
        raise (InputError if finished.returncode == 2 else RuntimeError)(finished.stderr.strip())
    report: dict[str, Any] = json.loads(finished.stdout)
    return report


def require_node(launch: Sequence[str] = (), **options: object) -> dict[str, Any]:
    """As `check_node`, but raises `NodeNotReady` on a failure."""
    report = check_node(launch, **options)
    if report["verdict"] == "fail":
        raise NodeNotReady(report)
    return report
