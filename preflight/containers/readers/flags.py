"""Splits a runtime's options as its own parser does, keeping where each stands so that it can be changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from preflight.containers.readers import units
from preflight.text.errors import InputError
from preflight.text.spelling import nearest

T = TypeVar("T")


class Option(NamedTuple):
    # the long name, whichever spelling was used
    name: str
    # "true" for a switch that was given none
    value: str
    # the words that it takes up
    start: int = 0
    end: int = 0
    # the switches ahead of it in the same word: -it in -ite
    lead: str = ""
    # where it was written, if not on a command line
    origin: str = ""

    def read(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.value)
        except ValueError as expected:
            # A volume's options may hold a password.
            value = "its value" if self.name in ("mount", "tmpfs") else repr(self.value)
            raise InputError(f"{self.origin or '--' + self.name}: {value} is not {expected}") from None


class Table:
    """Each entry is `name`, or `name/other/x` with its other spellings."""

    def __init__(self, program: str, valued: str, switches: str, optional: str = "", abbreviates: bool = False) -> None:
        self.program, self._abbreviates = program, abbreviates
        self.names = {
            spelling: entry.partition("/")[0]
            for entry in f"{valued} {switches} {optional}".split()
            for spelling in entry.split("/")
        }
        self.valued = {entry.partition("/")[0] for entry in valued.split()}
        # These take a value only in the same word.
        self._optional = {entry.partition("/")[0] for entry in optional.split()}

    def split(self, words: Sequence[str], at: int) -> tuple[list[Option], int]:
        """The options from `at` on, and where the first other word stands."""
        options: list[Option] = []
        while at < len(words) and words[at].startswith("-") and words[at] != "-":
            if words[at] == "--":
                return options, at + 1
            options += self.word(words, at)
            at = options[-1].end
        return options, at

    def word(self, words: Sequence[str], at: int) -> list[Option]:
        """The options that begin in one word."""
        return [self._long(words, at)] if words[at].startswith("--") else list(self._short(words, at))

    def _long(self, words: Sequence[str], at: int) -> Option:
        written, equals, value = words[at][2:].partition("=")
        spellings = [spelling for spelling in self.names if len(spelling) > 1]
        completions = {self.names[each] for each in spellings if self._abbreviates and each.startswith(written)}
        if written not in spellings and len(completions) != 1:
            meant = nearest(written, spellings, most_edits=2)
            raise self._unknown(f"--{written}", f"did you mean --{meant}?" if meant else "")
        name = self.names[written] if written in spellings else completions.pop()
        if not equals and name in self.valued:
            return Option(name, self._next_word(words, at), at, at + 2)
        return Option(name, value if equals else "true", at, at + 1)

    def _short(self, words: Sequence[str], at: int) -> Iterator[Option]:
        word = words[at]
        for position, letter in enumerate(word[1:], 1):
            if letter not in self.names:
                raise self._unknown(f"-{letter}", f"it is in {word[: position + 1]}" * (position > 1))
            name, rest, lead = self.names[letter], word[position + 1 :], word[:position] * (position > 1)
            if rest and (name in self.valued or name in self._optional or rest.startswith("=")):
                yield Option(name, rest.removeprefix("="), at, at + 1, lead)
                return
            if name in self.valued:
                yield Option(name, self._next_word(words, at), at, at + 2, lead)
            else:
                yield Option(name, "true", at, at + 1, lead)

    def _next_word(self, words: Sequence[str], at: int) -> str:
        if at + 1 == len(words):
            raise InputError(f"{self.program}: {words[at]} needs a value")
        return words[at + 1]

    def _unknown(self, flag: str, hint: str) -> InputError:
        advice = hint or "if it is a new one, leave it out for this check"
        return InputError(f"unknown flag {flag} of {self.program}, so the rest of the line cannot be read; {advice}")


class Options(list[Option]):
    def every(self, *names: str) -> list[Option]:
        return [option for option in self if option.name in names]

    def values(self, *names: str) -> list[str]:
        return [option.value for option in self.every(*names)]

    def text(self, name: str) -> str:
        """The last one wins."""
        return next(reversed(self.values(name)), "")

    def read(self, name: str, parse: Callable[[str], T]) -> T | None:
        return next((option.read(parse) for option in reversed(self.every(name)) if option.value), None)

    def is_on(self, *names: str) -> bool:
        return any(self.read(name, units.boolean) for name in names)
