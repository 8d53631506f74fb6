"""Adds to each finding's location the line that stands there."""

from __future__ import annotations

import os.path
from collections.abc import Mapping
from functools import cache

from preflight.findings.results import Report, Result
from preflight.system.files import read_limited
from preflight.text import MIB
from preflight.text.errors import InputError
from preflight.text.quoting import quoted_line

# in lines
_LONGEST_VALUE = 300


def with_quotes(report: Report, texts: Mapping[str, str] = {}) -> Report:
    """`texts` are the files that cannot, or need not, be read again."""

    @cache
    def lines(file: str) -> list[str]:
        if file in texts or not os.path.isfile(file):
            return texts.get(file, "").split("\n")
        try:
            return read_limited(file, 4 * MIB).decode("utf-8-sig", "replace").split("\n")
        except InputError:
            return []

    def quoted(result: Result) -> Result:
        if not (where := result.location) or where.text:
            return result
        below = enumerate(lines(where.file)[where.line - 1 : where.line + _LONGEST_VALUE], where.line)
        line = next((at for at, text in below if where.near in text.partition("# ")[0]), where.line)
        return result._replace(location=where._replace(line=line, text=quoted_line(lines(where.file), line)))

    return report._replace(results=tuple(map(quoted, report.results)))
