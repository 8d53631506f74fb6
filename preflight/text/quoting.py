"""A file's line as a report may quote it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from preflight.text.redaction import is_secret_name, redact

_LONGEST = 200
_ENTRY = r"""\bname["']?: *["']?(\w{1,80})"""
_FLAG = r"""(?<![\w-])(--?[\w-]{1,80})["']?"""


def quoted_line(lines: Sequence[str], number: int) -> str:
    """A secret's name may stand apart from it: `--token \\` on the line above, or a pod's `name:` beside `value:`."""
    above, line, below = ("".join(lines[max(at - 1, 0) : at]).strip() for at in (number - 1, number, number + 1))
    names = re.findall(_FLAG + r"[\s,\\]*$", above[-_LONGEST:]) + re.findall(_ENTRY, line)
    if re.match(r"""(- )?["']?value["']?:""", line):
        names += re.findall(_ENTRY, below if line.startswith("-") else above)
    if any(map(is_secret_name, names)):
        return ""
    line = redact(line)
    # In a YAML list, and after `wandb login`, nothing joins the secret to its name.
    leads = re.finditer(rf"{_FLAG},|\blogin\b", line[:_LONGEST])
    end = next((lead.end() for lead in leads if not lead[1] or is_secret_name(lead[1])), _LONGEST)
    return line if len(line) <= end else line[:end] + " …"
