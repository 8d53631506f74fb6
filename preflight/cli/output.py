"""A report in the format that was asked for, and the ways out for it."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from preflight.findings.results import Report
from preflight.report.terminal import Style, to_text
from preflight.text.errors import InputError


def render(report: Report, format: str, style: Style, strict: bool) -> str:
    if format == "json":
        from preflight.report.document import to_json

        return to_json(report)
    if format == "junit":
        from preflight.report.junit import to_junit

        return to_junit(report, strict)
    if format == "prometheus":
        from preflight.report.prometheus import to_prometheus

        return to_prometheus(report)
    if format == "html":
        from preflight.report.page import to_html

        return to_html(report)
    if report.picture is None:
        return to_text(report, style)
    from preflight.report.cluster import text_ending, with_nodes_named

    ending = text_ending(report, report.picture, style.verbose or not style.brief)
    return to_text(with_nodes_named(report), style) + ending


def wants_colour(stream: TextIO | None) -> bool:
    return bool(stream and stream.isatty()) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def write(text: str, path: str | None) -> None:
    if path and path != "-":
        from preflight.system.files import write_atomically

        write_atomically(path, text)
        return
    try:
        show(text, sys.stdout)
    except BrokenPipeError:
        # The reader has seen enough.
        pass
    except OSError as error:
        raise InputError(f"cannot write to standard output: {error.strerror}") from None


def show(text: str, stream: TextIO | None) -> None:
    if stream is not None:
        stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
        stream.flush()
