"""A launcher's YAML or JSON file, each of whose values knows its line."""

from __future__ import annotations

import os.path
import re

from preflight.facts.location import Location, location_of
from preflight.syntax import documents
from preflight.syntax.words import UNKNOWN, Word
from preflight.text.errors import InputError
from preflight.text.quoting import quoted_line


class Entry(Word):
    location: Location


class ConfigFile:
    def __init__(self, text: str, path: str) -> None:
        """Raises InputError where it cannot be parsed. A text that is a Word knows better where it was found."""
        self.path: str = getattr(text, "file", os.path.normpath(path))
        self._text, self._lines = text, text.split("\n")
        found = documents.parse(text, self.path)
        if len(found) != 1 or not isinstance(found[0].value, dict):
            raise InputError(f"{self.path}, line 1: it is not one mapping of keys to values")
        self._top = found[0]
        self.keys: list[str] = list(self._top.value)

    def get(self, *keys: str) -> Entry | None:
        """None for a key that is missing or null. A list or a mapping is UNKNOWN."""
        try:
            field = self._top.at(*keys)
        except InputError:
            return None
        if field.value is None:
            return None
        entry = Entry(UNKNOWN if isinstance(field.value, (dict, list)) else field.text())
        entry.location = self.place_of(*keys)
        entry.file, entry.line = entry.location[:2]
        return entry

    def place_of(self, *keys: str) -> Location:
        if line := self._top.at(*keys).line:
            return self.at(line, f"{keys[-1]}: ")
        # JSON's parser keeps no lines.
        line = 1
        for key in keys:
            later = enumerate(self._lines[line - 1 :], line)
            line = next((number for number, text in later if f'"{key}"' in text), line)
        return self.at(line, f'"{keys[-1]}": ')

    def at(self, line: int, key: str = "") -> Location:
        return line_of(self._text, self.path, line)._replace(key=key)


def place_of_error(error: InputError, text: str, path: str) -> Location:
    found = re.search(r", line ([0-9]+):", str(error))
    return line_of(text, path, int(found[1]) if found else 1)


def line_of(text: str, path: str, number: int) -> Location:
    """A file that a script writes stands in that script, and its text knows where."""
    lines = text.split("\n")
    if hasattr(text, "cut") and number <= len(lines) and lines[number - 1]:
        start = sum(len(line) + 1 for line in lines[: number - 1])
        if location := location_of(text.cut(start, start + 1)):
            return location
    return Location(getattr(text, "file", os.path.normpath(path)), number, quoted_line(lines, number))
