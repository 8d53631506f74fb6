"""Becomes the job. It imports little, since it must work when the rest of preflight does not."""

from __future__ import annotations

import binascii
import contextlib
import errno
import io
import os
import select
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn, TextIO

from preflight.text.redaction import redact

# The one status that has Slurm drain the node.
NODE_FAULT = 10
_NOT_FOUND, _NOT_EXECUTABLE = 127, 126
_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "fish", "csh", "tcsh")
# Seconds to wait for a stream's reader; none, once one has let us down.
_patience = 5


def is_for_debugging(command: Sequence[str]) -> bool:
    """A shell with nothing to run, or what only keeps a container up for someone to enter."""
    name, rest = os.path.basename(command[0]), list(command[1:])
    if name not in _SHELLS:
        return name in ("sleep", "sshd") or [name, *rest] == ["tail", "-f", "/dev/null"]
    if all(word.startswith("-") for word in rest):
        return True
    # One plain command after -c. With more to it, the rest may be the job.
    words = rest[-1].removeprefix("exec ").split()
    is_plain = len(rest) == 2 and rest[0] in ("-c", "-lc") and not set(rest[1].strip()) & set(";&|\n`$(")
    return is_plain and bool(words) and is_for_debugging(words)


def original_environment() -> dict[bytes, bytes]:
    """The variables as preflight got them, before bin/preflight's shell and CPython changed any."""
    try:
        with open("/proc/self/environ", "rb") as file:
            variables = _variables(file.read())
    except OSError:
        return {name: value for name, value in os.environb.items() if name}
    if b"_PREFLIGHT_PARTS" not in variables:
        return variables
    parts = (variables[b"_PREFLIGHT_PART_%d" % number] for number in range(int(variables[b"_PREFLIGHT_PARTS"])))
    return _variables(binascii.a2b_base64(b"".join(parts)))


def _variables(block: bytes) -> dict[bytes, bytes]:
    entries = (entry.partition(b"=") for entry in block.split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def restore_environment() -> None:
    """So that the checks judge the variables that the job will get."""
    if "_PREFLIGHT_PARTS" in os.environ:
        original = original_environment()
        for name in os.environb.keys() - original.keys():
            del os.environb[name]
        os.environb.update({name: value for name, value in original.items() if os.environb.get(name) != value})


def tell(message: str) -> None:
    offer(f"preflight: {redact(message, os.environ)}\n", sys.stderr)


def offer(text: str, stream: TextIO) -> None:
    """The stream may be closed, full, or a pipe that nobody reads, and none of those may keep a job from starting."""
    global _patience
    with contextlib.suppress(OSError, ValueError, AttributeError):
        try:
            descriptor = stream.fileno()
        except io.UnsupportedOperation:
            # A stream in memory cannot block.
            stream.write(text)
            return
        rest = memoryview(text.encode(stream.encoding, "replace"))
        while rest and select.select([], [descriptor], [], _patience)[1]:
            rest = rest[os.write(descriptor, rest[: select.PIPE_BUF]) :]
        _patience = 0 if rest else _patience


def become(command: Sequence[str]) -> NoReturn:
    environment = original_environment()
    # CPython ignores these two at start-up, and an ignored signal stays so across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for number in (signal.SIGTERM, signal.SIGINT):
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)

    failure = errno.ENOENT
    for folder in [""] if "/" in command[0] else os.get_exec_path():
        path = os.path.join(folder, command[0])
        try:
            _execute(path, command, environment)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            # An unreadable folder on PATH does not mean that the command is in it.
            if os.path.isfile(path) or "/" in command[0]:
                failure = error.errno or errno.EIO
    reason = "command not found" if failure == errno.ENOENT else os.strerror(failure)
    tell(f"{command[0]!r}: {reason}")
    os._exit(_NOT_FOUND if failure == errno.ENOENT else _NOT_EXECUTABLE)


def _execute(path: str, command: Sequence[str], environment: dict[bytes, bytes]) -> None:
    if not command[0]:
        raise FileNotFoundError
    try:
        os.execve(path, list(command), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # A script without a #! line, which a shell would run all the same.
        os.execve("/bin/sh", ["/bin/sh", path, *command[1:]], environment)
