"""Sizes and counts as the runtimes spell them. Each function raises ValueError with what it expected."""

from __future__ import annotations

import math
import re
from fractions import Fraction

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_PREFIXES = "kmgtpe"


def engine_size(text: str) -> int:
    """1g, 1G, 1gb and 1GiB all mean 2^30."""
    found = re.fullmatch(rf"{_NUMBER} ?(?:([kmgtp])i?b?|b)?", text.strip().lower())
    if not found:
        raise ValueError("a size such as 512m or 8g")
    return int(Fraction(found[1]) * 1024 ** (_PREFIXES.index(found[2]) + 1 if found[2] else 0))


def tmpfs_size(text: str) -> int | float:
    """Bytes, or a share of the memory. The kernel reads 0 as no limit."""
    return whole(text[:-1]) / 100 if text.endswith("%") else engine_size(text) or 1.0


def quantity(text: str) -> Fraction:
    """Kubernetes' own: 1Gi is 2^30, 1G is 10^9, and 1m is a thousandth."""
    found = re.fullmatch(rf"\+?{_NUMBER}(?:([KMGTPE])i|([kMGTPE])|(m)|[eE]([-+]?[0-9]{{1,2}}))?", text.strip())
    if not found:
        raise ValueError("a quantity such as 8, 500m or 16Gi")
    number, binary, decimal, milli, exponent = found.groups()
    power = _PREFIXES.index((binary or decimal).lower()) + 1 if binary or decimal else -1 if milli else 0
    return Fraction(number) * Fraction(1024 if binary else 1000) ** power * Fraction(10) ** int(exponent or 0)


def whole_quantity(text: str) -> int:
    return math.ceil(quantity(text))


def whole(text: str) -> int:
    found = re.fullmatch(r"([-+]?[0-9]{1,20})(\.0*)?", text.strip())
    if not found:
        raise ValueError("a whole number")
    return int(found[1])


def natural(text: str) -> int:
    if (number := whole(text)) < 0:
        raise ValueError("a number from 0 up")
    return number


def decimal(text: str) -> float:
    if not re.fullmatch(_NUMBER, text.strip()):
        raise ValueError("a number")
    return float(text)


def cpuset_size(text: str) -> int:
    """How many processors a list such as 0-3,8 names."""
    chosen: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part.strip())
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise ValueError("a list of processors such as 0-3,8")
        chosen.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return len(chosen)
