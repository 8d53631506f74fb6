"""`test`, `[` and `[[`. None is an answer that cannot be known."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from preflight.syntax.bash.expansion import Expander
from preflight.syntax.bash.text import Text, is_known
from preflight.syntax.bash.tokens import spans
from preflight.syntax.words import UNKNOWN

_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def test(words: Sequence[str]) -> bool | None:
    for sign, decisive in (("-o", True), ("-a", False)):
        if len(words) > 3 and sign in words:
            at = words.index(sign)
            return _either(test(words[:at]), test(words[at + 1 :]), decisive)
    if len(words) == 3 and words[1] in _COMPARISONS:
        are_numbers = all(re.fullmatch(r" *-?[0-9]{1,18} *", each) for each in words[::2])
        return _COMPARISONS[words[1]](int(words[0]), int(words[2])) if are_numbers else None
    if len(words) == 3 and words[1] in ("=", "==", "!="):
        same = _are_equal(words[0], words[2])
        return negated(same) if words[1] == "!=" else same
    if len(words) > 1 and words[0] == "!":
        return negated(test(words[1:]))
    if len(words) == 1 or (len(words) == 2 and words[0] in ("-n", "-z")):
        is_empty = _are_equal(words[-1], "")
        return is_empty if len(words) == 2 and words[0] == "-z" else negated(is_empty)
    return None if words else False


def _are_equal(left: str, right: str) -> bool | None:
    if not (left and right) and (left + right).strip(UNKNOWN):
        return False
    if is_known(left, right) or (left == right and UNKNOWN not in left):
        return left == right
    return None


def _either(first: bool | None, second: bool | None, decisive: bool) -> bool | None:
    return decisive if decisive in (first, second) else None if None in (first, second) else not decisive


def extended_test(inner: Text, shell: Expander) -> bool | None:
    """What stands between [[ and ]]."""
    return _extended([inner.cut(*span) for span in spans(inner)], shell)


def _extended(words: list[Text], shell: Expander) -> bool | None:
    for sign, decisive in (("|", True), ("&", False)):
        if sign in words:
            at = list(map(str, words)).index(sign)
            return _either(_extended(words[:at], shell), _extended(words[at + 2 :], shell), decisive)
    if words[:1] == ["!"]:
        return negated(_extended(words[1:], shell))
    if len(words) == 1 and words[0].startswith("("):
        return extended_test(words[0].cut(1, -1), shell)
    if len(words) == 3 and words[1] in _COMPARISONS:
        return test([shell.number(words[0]), words[1], shell.number(words[2])])
    if len(words) == 2 and words[0] == "-v":
        shell.expected.add(words[1])
    values = [shell.value(word) for word in words]
    if len(words) == 3 and words[1] in ("=", "==", "!=") and not is_known(*values):
        return None if re.search(r"[*?\[(]", values[2]) else test(values)
    if len(words) == 3 and words[1] in ("=", "==", "!="):
        pattern = shell.pattern(words[2])
        return fnmatchcase(values[0], pattern) == (words[1] != "!=") if is_known(pattern) else None
    return test(values) if len(words) < 3 else None
