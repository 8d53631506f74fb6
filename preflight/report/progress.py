"""Shows how the wait for the other nodes is going."""

from __future__ import annotations

import contextlib
import os
import sys
import time

from preflight.system.launch import tell
from preflight.text import printable

_QUIET_SECONDS = 3
_LOG_EVERY_SECONDS = 20


class Progress:
    """Silent at first; then one line that a terminal rewrites, or a line now and then in a log."""

    def __init__(self, started: float, wait: float) -> None:
        self._started, self._wait = started, wait
        self._next_line = _QUIET_SECONDS
        self._is_terminal = bool(sys.stderr and sys.stderr.isatty()) and os.environ.get("TERM") != "dumb"
        self._has_drawn = False

    def show(self, status: str) -> None:
        elapsed = time.monotonic() - self._started
        if not status or elapsed < self._next_line:
            return
        line = printable(f"{min(elapsed, self._wait):.0f}/{self._wait:g} s: {status}")
        if self._is_terminal:
            filled = min(10, round(10 * elapsed / self._wait))
            self._draw(f"preflight [{'#' * filled:<10}] {line}")
        else:
            self._next_line = int(elapsed) + _LOG_EVERY_SECONDS
            tell(line)

    def close(self) -> None:
        if self._has_drawn:
            self._draw("")

    def _draw(self, line: str) -> None:
        self._has_drawn = True
        with contextlib.suppress(OSError):
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            sys.stderr.write(f"\r\x1b[K{line[: columns - 1]}")
            sys.stderr.flush()
