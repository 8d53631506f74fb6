"""A file's line as a report may quote it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from preflight.text.redaction import is_secret_name, redact

_LONGEST = 200
_NAME_KEY = r"""\bname["']?: *["']?(\w{1,80})"""


def quoted_line(lines: Sequence[str], number: int) -> str:
    """A secret's name may stand on another line: `--token \\` in a script, or a pod's `name:` beside its `value:`."""
    line = "".join(lines[number - 1 : number]).strip()
    before = "".join(lines[max(0, number - 2) : number - 1]).strip()
    named = re.fullmatch(r"""(?:.*[\s\[])?["']?(--?[\w-]{1,80})["']?[\s,\\]*""", before[-200:])
    names = [named[1]] if named else []
    if re.match(r"""(- )?["']?value["']?:""", line):
        nearby = lines[number : number + 1] if line.startswith("-") else lines[max(0, number - 2) : number - 1]
        names += re.findall(_NAME_KEY, " ".join(nearby))
    if any(map(is_secret_name, names + re.findall(_NAME_KEY, line))):
        return ""
    line = redact(line)
    return line if len(line) <= _LONGEST else line[:_LONGEST] + "…"
