"""What stands in `$((…))`, once its variables are expanded. None is a number that cannot be known."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

_TOKEN = r"[\w#]+|\+\+|--|\*\*|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S"
_LEVELS = "|| ; && ; | ; ^ ; & ; == != ; < <= > >= ; << >> ; + - ; * / % ; **"
_RANKS = {sign: rank for rank, signs in enumerate(_LEVELS.split(";"), 1) for sign in signs.split()}
_ASSIGNING = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="}


def _quotient(left: int, right: int) -> int:
    """C's, which rounds toward zero."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "/": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "**": lambda left, right: pow(left, right, 1 << 64) if right >= 0 else 1 // 0,
    "<<": lambda left, right: left << (right & 63),
    ">>": lambda left, right: left >> (right & 63),
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
}


def calculate(text: str, read: Callable[[str], str], write: Callable[[str, int | None], None]) -> int | None:
    tokens = re.findall(_TOKEN, text)
    assigns = any(token in _ASSIGNING or token in ("++", "--") for token in tokens)
    try:
        if assigns and {"?", "&&", "||"} & set(tokens):
            raise ValueError("whether it assigns depends on a condition")
        return _Calculation(tokens, read, write).whole() if tokens else 0
    except (ValueError, IndexError, ZeroDivisionError):
        for before, name, after in zip(["", *tokens], tokens, [*tokens[1:], ""]):
            if assigns and name.isidentifier() and (after in {*_ASSIGNING, "["} or {before, after} & {"++", "--"}):
                write(name, None)
        return None


def _number(text: str) -> int | None:
    found = re.fullmatch(r"\s*(-?)(?:([0-9]{1,2})#|(0[xX])|(0))?([0-9a-fA-F]{0,18})\s*", text)
    if not found:
        return None
    base = int(found[2]) if found[2] else 16 if found[3] else 8 if found[4] else 10
    return int(found[1] + (found[5] or "0"), base)


def _apply(sign: str, left: int | None, right: int | None) -> int | None:
    if left is None or right is None:
        return None
    return (_OPERATIONS[sign](left, right) + (1 << 63)) % (1 << 64) - (1 << 63)


class _Calculation:
    def __init__(self, tokens: list[str], read: Callable[[str], str], write: Callable[[str, int | None], None]):
        self._left, self._read, self._write = ["", "", *reversed(tokens)], read, write

    def whole(self, closer: str = "") -> int | None:
        value = self._assignment()
        while self._takes(","):
            value = self._assignment()
        if not self._takes(closer):
            raise ValueError("something is left over")
        return value

    def _takes(self, *tokens: str) -> bool:
        return self._left[-1] in tokens and self._left.pop() in tokens

    def _assignment(self) -> int | None:
        if self._left[-1].isidentifier() and self._left[-2] in _ASSIGNING:
            name, sign = self._left.pop(), self._left.pop()[:-1]
            before = _number(self._read(name)) if sign else None
            value = _apply(sign, before, self._assignment()) if sign else self._assignment()
            self._write(name, value)
            return value
        value = self._binary(1)
        if not self._takes("?"):
            return value
        if_true, if_false = self.whole(":"), self._assignment()
        return None if value is None else if_true if value else if_false

    def _binary(self, least_rank: int) -> int | None:
        value = self._operand()
        while _RANKS.get(self._left[-1], 0) >= least_rank:
            sign = self._left.pop()
            value = _apply(sign, value, self._binary(_RANKS[sign] + (sign != "**")))
        return value

    def _operand(self) -> int | None:
        token = self._left.pop()
        if token == "(":
            return self.whole(")")
        if token in ("-", "+", "!", "~"):
            return _apply({"!": "==", "~": "^"}.get(token, token), -(token == "~"), self._operand())
        if token in ("++", "--") and self._left[-1].isidentifier():
            return self._step(self._left.pop(), token)
        if token.isidentifier():
            value = _number(self._read(token))
            if self._left[-1] in ("++", "--"):
                self._step(token, self._left.pop())
            return value
        if not token[:1].isdecimal():
            raise ValueError("no operand")
        return _number(token)

    def _step(self, name: str, sign: str) -> int | None:
        value = _apply(sign[0], _number(self._read(name)), 1)
        self._write(name, value)
        return value
