"""The values of launchers' options: counts, ranges and endpoints."""

from __future__ import annotations

import re


def number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", text) else None


def positive(text: str | None) -> int | None:
    value = number(text)
    return value if value and value > 0 else None


def node_range(text: str) -> tuple[int, int] | None:
    """N or MIN:MAX."""
    first, colon, second = text.partition(":")
    least, most = positive(first), positive(second if colon else first)
    return (least, most) if least and most and least <= most else None


def split_endpoint(text: str) -> tuple[str, int | None] | None:
    """host, host:port or [v6]:port; None if it is none of these."""
    found = re.fullmatch(r"(?:\[([\w.:%-]+)\]|([\w.:-]+?))(?::([0-9]{1,5}))?", text.strip())
    if not found:
        return None
    host, port = found[1] or found[2], number(found[3])
    has_bad_port = found[2] and ":" in host and (port is None or host.count(":") < 2)
    return None if has_bad_port or (port or 0) > 65535 else (host, port)
