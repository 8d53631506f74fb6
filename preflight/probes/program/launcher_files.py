"""The files that a launcher reads, such as accelerate's config or deepspeed's hostfile."""

from __future__ import annotations

import os
import stat

from preflight.job.command import LARGEST_FILE
from preflight.system.children import in_time
from preflight.text.errors import InputError


def read_launcher_file(path: str, seconds: float) -> str | bool:
    """The text; False if there is no such file; True if it cannot be read in time."""
    try:
        return in_time(seconds, _read, path)
    except InputError:
        return True


def _read(path: str) -> str | bool:
    try:
        path = os.path.expanduser(path)
        if not stat.S_ISREG(os.stat(path).st_mode):
            # What is read from a pipe would be lost to the launcher.
            return True
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(LARGEST_FILE + 1)
    except (FileNotFoundError, NotADirectoryError):
        return False
