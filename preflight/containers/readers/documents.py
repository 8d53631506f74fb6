"""The files that describe containers: reading them, and expanding the variables in their values."""

from __future__ import annotations

import re
from collections.abc import Callable

from preflight.syntax.documents import Field, parse
from preflight.syntax.words import part_of
from preflight.system.files import read_limited
from preflight.text import KIB, MIB, size
from preflight.text.errors import InputError

LARGEST_FILE = 4 * MIB
# of one value, once the variables in it are expanded; Linux passes on no longer one
LONGEST_VALUE = 128 * KIB


def substituted(pattern: str, expand: Callable[[re.Match[str]], str], text: str, place: str) -> str:
    """Variables that refer to each other can double at each step."""
    length = 0

    def counted(value: str) -> str:
        nonlocal length
        if (length := length + len(value)) > LONGEST_VALUE:
            raise InputError(f"{place}, with its variables expanded, is longer than the limit of {size(LONGEST_VALUE)}")
        return value

    return part_of(text, re.sub(pattern, lambda found: counted(expand(found)), counted(text)))


def read_text(path: str) -> str:
    return cleaned(read_as_saved(path))


def cleaned(text: str) -> str:
    return re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))


def read_as_saved(path: str) -> str:
    text = read_limited("/dev/stdin" if path == "-" else path, LARGEST_FILE).decode("utf-8", "replace")
    if "\0" in text[:4]:
        raise InputError(f"{label(path)} is not UTF-8 text; save it as UTF-8")
    return text


def label(path: str) -> str:
    return "standard input" if path == "-" else path


def load(path: str) -> list[Field]:
    return parse(read_text(path), label(path))
