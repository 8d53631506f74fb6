"""Reads a library's config file into a snapshot without its secrets."""

from __future__ import annotations

import re

from preflight.facts.software import ConfigFile
from preflight.probes.node.environment import could_be_secret
from preflight.probes.root import Root

_LARGEST = 1 << 20


def read_config(root: Root, path: str, relevant: str) -> ConfigFile | None:
    """Settings stay byte for byte as the library gets them, since a stray CR or mark changes what it reads."""
    try:
        text = root.read(path, _LARGEST + 1)
    except (OSError, ValueError):
        return None
    if len(text) > _LARGEST:
        raise OSError(f"{path} is larger than 1 MiB")

    def kept(line: str) -> str:
        name, _, value = line.replace("\0", "").partition("=")
        is_comment = name.lstrip("\ufeff \t").startswith("#")
        if is_comment or not re.search(relevant, name) or could_be_secret(name, value):
            return ""
        # That a line ends in a comment, or runs on past a lone CR, matters. What that part says does not.
        return re.sub(r"(\s[#;]|\r(?=[^\0])).*", r"\1…", line, count=1, flags=re.DOTALL)

    lines = [kept(line) for line in text.split("\n")]
    while lines and not lines[-1]:
        lines.pop()
    return ConfigFile(path, tuple(lines))
