"""Turns files, folders, gzip and standard input into blocks of whole lines, in bounded memory."""

from __future__ import annotations

import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from preflight.text import KIB, MIB
from preflight.text.errors import InputError

STANDARD_INPUT = "-"
BLOCK = MIB
# A line that has to be cut repeats this much, so that no message is lost in the cut.
OVERLAP = 400
# Marks both sides of such a cut. The log's own are taken out.
CUT = b"\0"

_GZIP_MAGIC = b"\x1f\x8b"
_TERMINAL_CODE = re.compile(rb"\x1b\[[0-9;?]{0,32}[A-Za-z]")
# They lie beside logs, and may quote error messages.
_NOT_LOGS = (".py", ".sh", ".sbatch", ".md", ".yaml", ".yml", ".ipynb")


class Source(NamedTuple):
    path: str
    # None for a pipe
    size: int | None
    is_named: bool = True

    @property
    def name(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else self.path


def find_sources(paths: Sequence[str]) -> list[Source]:
    sources: list[Source] = []
    for path in dict.fromkeys(paths):
        if path == STANDARD_INPUT:
            sources.append(Source(path, None))
        elif os.path.isdir(path):
            found = [Source(file, os.path.getsize(file), is_named=False) for file in _files_under(path)]
            if not found:
                raise InputError(f"{path} holds no log that can be read")
            sources += found
        else:
            sources.append(Source(path, os.path.getsize(path) if os.path.isfile(path) else None))
    return sources


def _files_under(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (os.path.join(folder, name) for name in sorted(names) if not name.endswith(_NOT_LOGS))
        yield from filter(os.path.isfile, paths)


def read_blocks(source: Source, note: Callable[[str], None], advance: Callable[[int], None]) -> Iterator[bytes]:
    """A block ends after a newline unless one line fills it. `advance` is told the bytes read from the disk."""
    waiting, size, start = [], 0, b""
    for chunk in _chunks(source, note, advance):
        waiting.append(chunk)
        size += len(chunk)
        if size >= BLOCK:
            data = b"".join(waiting)
            cut = data.rfind(b"\n") + 1
            yield start + _plain(data[:cut] or data) + (b"" if cut else CUT)
            start = b"" if cut else CUT
            waiting = [data[cut:] if cut else data[-OVERLAP:]]
            size = len(waiting[0])
    if size:
        yield start + _plain(b"".join(waiting))


def _plain(block: bytes) -> bytes:
    return (_TERMINAL_CODE.sub(b"", block) if b"\x1b" in block else block).replace(b"\0", b"")


def _chunks(source: Source, note: Callable[[str], None], advance: Callable[[int], None]) -> Iterator[bytes]:
    try:
        with _open(source) as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            # read1 hands over what precedes the damage in a broken archive; read would lose it.
            chunk, done = stream.read1(BLOCK), 0
            if not chunk:
                note(f"{source.name} is empty")
            elif b"\0" in chunk[:KIB]:
                outcome = "searched for text all the same" if source.is_named else "skipped"
                note(f"{source.name} is binary or not UTF-8; it was {outcome}")
                if not source.is_named:
                    return
            while chunk:
                yield chunk
                reached = done + len(chunk) if source.size is None else file.tell()
                advance(reached - done)
                chunk, done = stream.read1(BLOCK), reached
    except (EOFError, zlib.error, gzip.BadGzipFile):
        note(f"{source.name} is a truncated or damaged gzip file; it was read up to the damage")
    except OSError as error:
        message = f"cannot read {source.name}: {error.strerror}"
        if source.is_named:
            raise InputError(message) from None
        note(message)


def _open(source: Source) -> io.BufferedReader:
    if source.path != STANDARD_INPUT:
        return open(source.path, "rb")
    if sys.stdin is None:
        raise InputError("standard input is closed; name a log")
    return open(sys.stdin.fileno(), "rb", closefd=False)
