"""Splits a program's options from what follows them, by a table of those options."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

# Stands in a word for what only the shell will know, such as $(hostname). No real argument holds it.
UNKNOWN = "\0"

# C's getopt_long: -lN2 is -l -N 2, a long name may be shortened, and a value may start with a dash.
GETOPT = "getopt"
# Python's argparse: the same, but _ may stand for -, and an option is never taken for a value.
ARGPARSE = "argparse"
# mpirun's: every name is written out, after one dash or two.
WHOLE_NAMES = "whole names"


class Table(NamedTuple):
    """Entries are such as `label|l`, `nodes|N=` (a value), `mca==` (two) and `pty?` (one, if it is joined on)."""

    entries: str
    style: str = GETOPT


class Parsed(NamedTuple):
    # in order, each under the first name of its entry; two values are joined by =
    options: list[tuple[str, str]]
    rest: list[str]
    # Where an option that is not in the table was taken to have a value: the position of that word.
    guessed_at: int | None = None

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def last(self, *names: str) -> str | None:
        return next(reversed(self.values(*names)), None)


def parse(words: Sequence[str], table: Table, is_program: Callable[[str], bool] = lambda _: False) -> Parsed:
    """Reading stops at the first operand. An unknown option takes the next word, unless that looks like a program."""
    known = _entries(table)
    options: list[tuple[str, str]] = []
    at, guessed_at = 0, None
    while at < len(words) and words[at].startswith("-") and words[at] != "-":
        at += 1
        if words[at - 1] == "--":
            break
        for name, takes, joined in _options_in(words[at - 1], known, table.style):
            values = [] if joined is None else [joined]
            if takes is None and not values and at < len(words) and _may_be_value(words[at]):
                takes = "" if is_program(words[at]) else "="
                guessed_at = at if takes and guessed_at is None else guessed_at
            while len(values) < (takes or "").count("=") and at < len(words):
                if table.style == ARGPARSE and not _may_be_value(words[at]):
                    break
                values.append(words[at])
                at += 1
            options.append((name, "=".join(values)))
    return Parsed(options, list(words[at:]), guessed_at)


def names(table: Table) -> list[str]:
    return list(_entries(table))


def _entries(table: Table) -> dict[str, tuple[str, str]]:
    """For every spelling, the option's name and what it takes."""
    known = {}
    for entry in table.entries.split():
        bare = entry.rstrip("=?")
        spellings = bare.split("|")
        known.update(dict.fromkeys(spellings, (spellings[0], entry[len(bare) :])))
    return known


def _options_in(word: str, known: dict[str, tuple[str, str]], style: str) -> list[tuple[str, str | None, str | None]]:
    """Each option's name, what it takes (None if it is not known), and the value that is joined to it."""
    if word.startswith("--") or style == WHOLE_NAMES:
        written, has_value, value = word.lstrip("-").partition("=")
        written = written.replace("_", "-") if style == ARGPARSE else written
        meant = {known[each] for each in known if each.startswith(written) and style != WHOLE_NAMES}
        name, takes = known.get(written) or (meant.pop() if len(meant) == 1 else (written, None))
        return [(name, takes, value if has_value else None)]
    found: list[tuple[str, str | None, str | None]] = []
    for at, letter in enumerate(word[1:], 2):
        name, takes = known.get(letter, (letter, None))
        if takes != "":
            joined = word[at:].removeprefix("=") if style == ARGPARSE else word[at:]
            return [*found, (name, takes, joined or None)]
        found.append((name, takes, None))
    return found


def _may_be_value(word: str) -> bool:
    return not word.startswith("-") or " " in word or number(word) is not None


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
