"""What a shared library needs and what it defines, read as the loader reads it (elf(5)).

A symbol is looked up in the library's own hash table, so a gigabyte costs a few pages. pyelftools would take longer
to import than all of this takes to run.
"""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Iterator
from functools import cache
from itertools import count, takewhile
from typing import Any

_LOAD, _DYNAMIC = 1, 2
NEEDED, RPATH, RUNPATH = 1, 15, 29
_HASH, _STRINGS, _SYMBOLS, _GNU_HASH = 4, 5, 6, 0x6FFFFEF5
_SYMBOL = struct.Struct("<IBxH16x")
_GLOBAL = 1
# what a file that is no such library, or only a part of one, raises
UNREADABLE = (OSError, ValueError, LookupError, ArithmeticError, struct.error)


class Library:
    def __init__(self, path: str) -> None:
        self.path = path
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self._bytes[:6] != b"\x7fELF\x02\x01":
            raise ValueError(f"{path} is no 64-bit little-endian library")
        start, size, number = self._read("<32xQ14xHH", 0)
        segments = [self._read("<I4xQQ8xQ", start + size * at) for at in range(number)]
        self._loaded = [segment[1:] for segment in segments if segment[0] == _LOAD]
        dynamic = {kind: offset for kind, offset, _, _ in segments}[_DYNAMIC]
        self._tags = list(takewhile(lambda tag: tag[0], (self._read("<qQ", at) for at in count(dynamic, 16))))
        tables = (_HASH, _STRINGS, _SYMBOLS, _GNU_HASH)
        self._tables = {tag: self._offset(address) for tag, address in self._tags if tag in tables}

    def listed(self, tag: int) -> list[str]:
        """The libraries of NEEDED, or the folders of RPATH or RUNPATH."""
        origin = os.path.dirname(self.path)
        texts = (os.fsdecode(self._string(value)) for kind, value in self._tags if kind == tag)
        return [
            each.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for text in texts for each in text.split(":")
        ]

    def undefined(self) -> Iterator[bytes]:
        """The symbols without which it does not load. GNU's table leaves them out, and so they stand first."""
        _, number = self._read("<II", self._tables.get(_GNU_HASH) or self._tables[_HASH])
        start = self._tables[_SYMBOLS]
        for name, kind, section in _SYMBOL.iter_unpack(self._bytes[start : start + number * _SYMBOL.size]):
            if not section and kind >> 4 == _GLOBAL:
                yield self._string(name)

    def defines(self, name: bytes) -> bool:
        for index in self._gnu_chain(name) if _GNU_HASH in self._tables else self._old_chain(name):
            at, _, section = _SYMBOL.unpack_from(self._bytes, self._tables[_SYMBOLS] + index * _SYMBOL.size)
            if section and self._string(at) == name:
                return True
        return False

    def _gnu_chain(self, name: bytes) -> Iterator[int]:
        table, wanted = self._tables[_GNU_HASH], _gnu_hash(name)
        buckets, first, filter_words = self._read("<III", table)
        table += 16 + 8 * filter_words
        (start,) = self._read("<I", table + 4 * (wanted % buckets))
        for index in count(start) if start else ():
            (entry,) = self._read("<I", table + 4 * (buckets + index - first))
            if entry | 1 == wanted | 1:
                yield index
            if entry & 1:
                return

    def _old_chain(self, name: bytes) -> Iterator[int]:
        table, value = self._tables[_HASH], 0
        for byte in name:
            value = (value << 4) + byte
            value = (value ^ (value >> 24 & 0xF0)) & 0xFFFFFFF
        buckets, _ = self._read("<II", table)
        (index,) = self._read("<I", table + 8 + 4 * (value % buckets))
        while index:
            yield index
            (index,) = self._read("<I", table + 8 + 4 * (buckets + index))

    def _read(self, layout: str, at: int) -> tuple[Any, ...]:
        return struct.unpack_from(layout, self._bytes, at)

    def _offset(self, address: int) -> int:
        places: list[int] = [at + address - start for at, start, size in self._loaded if 0 <= address - start < size]
        return places[0]

    def _string(self, at: int) -> bytes:
        at += self._tables[_STRINGS]
        return self._bytes[at : self._bytes.find(b"\0", at)]


@cache
def _gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value
