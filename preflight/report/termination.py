"""Leaves the reason for a stop where `kubectl describe pod` shows it."""

from __future__ import annotations

import contextlib
import os

from preflight.findings.results import Report
from preflight.report.wording import steps
from preflight.system.files import write_atomically
from preflight.text import printable
from preflight.text.errors import InputError

PATH = "/dev/termination-log"
MOST_BYTES = 4096


def leave_termination_message(report: Report, path: str = PATH) -> None:
    """Only the kubelet makes the file. Every cause comes before any detail, since the end may be cut off."""
    problems = [result for result in report.results if result.status == report.verdict]
    lines = ["preflight stopped the job", *(f"{each.status.upper()} {each.id}: {each.summary}" for each in problems)]
    for result in problems:
        fixes = [f"fix: {' '.join(step.text.splitlines())}" for step in steps(result.fixes, report.runtime)[:1]]
        lines.append(f"{result.id}: " + "; ".join(filter(None, (result.observed, *fixes))))
    content = "".join(f"{printable(line)}\n" for line in lines).encode()[:MOST_BYTES]
    if os.path.isfile(path):
        with contextlib.suppress(InputError):
            write_atomically(path, content.decode(errors="ignore"))
