"""Finds where a word, a string or a substitution ends."""

from __future__ import annotations

import re
from collections.abc import Iterator

_CLOSERS = {'"': '"', "${": "}", "$(": ")", "(": ")", "`": "`"}
_ESCAPE_OR_DOLLAR = r"\\.|\$[({]|`"
_SINGLE = r"\$'(?:\\.|[^'\\])*'|'[^']*'"
# What matters inside each kind of bracket.
_INSIDE = {
    '"': re.compile(rf'{_ESCAPE_OR_DOLLAR}|"', re.DOTALL),
    "`": re.compile(r"\\.|`", re.DOTALL),
    "}": re.compile(rf'{_ESCAPE_OR_DOLLAR}|{_SINGLE}|["}}]', re.DOTALL),
    ")": re.compile(
        rf"""<<-?[ \t]*['"]?(?P<end>[A-Za-z_]\w*)['"]?\n.*?\n\t*(?P=end)\n|{_ESCAPE_OR_DOLLAR}|{_SINGLE}"""
        r"""|(?<=\s)#[^\n]*|["()]""",
        re.DOTALL,
    ),
}
_IN_A_WORD = re.compile(rf"""{_ESCAPE_OR_DOLLAR}|{_SINGLE}|["(]|[<>]\(|(?P<end>[ \t\n<>;&|)])""", re.DOTALL)
_BETWEEN_WORDS = re.compile(r"(?:[ \t\n]|\\\n|#[^\n]*)*")
REDIRECTION = re.compile(r"(?:[0-9]{1,3}|&)?(?:<<<|<<-?|>>|[<>]&|>\||[<>](?!\())")


def end_of(text: str, at: int, opener: str) -> int:
    """Just past what closes the bracket or quote that ends at `at`."""
    closers = [_CLOSERS[opener]]
    while closers:
        found = _INSIDE[closers[-1]].search(text, at)
        if not found:
            return len(text)
        at = found.end()
        if found[0] == closers[-1]:
            closers.pop()
        elif found[0] in _CLOSERS:
            closers.append(_CLOSERS[found[0]])
    return at


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Of a command's words and redirection operators."""
    at = 0
    while (between := _BETWEEN_WORDS.match(text, at)) and (start := between.end()) < len(text):
        operator = REDIRECTION.match(text, start)
        at = operator.end() if operator else max(_end_of_word(text, start), start + 1)
        yield start, at


def _end_of_word(text: str, at: int) -> int:
    while found := _IN_A_WORD.search(text, at):
        if found["end"]:
            return found.start()
        opener = "(" if found[0] in ("<(", ">(") else found[0]
        at = end_of(text, found.end(), opener) if opener in _CLOSERS else found.end()
    return len(text)
