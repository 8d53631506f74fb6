"""Reads and writes the files that users keep."""

from __future__ import annotations

import contextlib
import errno
import os
import stat

from preflight.text import size
from preflight.text.errors import InputError


def read_limited(path: str, most: int) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(most + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > most:
        raise InputError(f"{path} is larger than the limit of {size(most)}")
    return content


def write_atomically(path: str, content: str | bytes, mode: int | None = None) -> None:
    """A reader finds the old file or the new one, never a part. The file keeps its owner and rights."""
    content = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        # A device, a pipe or a descriptor (/dev/stdout, /dev/termination-log) can only be written to.
        is_stream = path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/")
        if is_stream or not _replace(path, content, mode):
            with open(path, "ab" if path.startswith(("/dev/std", "/dev/fd/", "/proc/")) else "wb") as file:
                file.write(content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _replace(path: str, content: bytes, mode: int | None) -> bool:
    """False where a new file cannot stand in for the old: it is a mount point, has other names, or is another's."""
    try:
        # By the given name, so that the kernel refuses root a link that someone has planted in /tmp.
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if old and not (stat.S_ISREG(old.st_mode) and old.st_nlink == 1):
        return False
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".preflight-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            if old:
                _take_after(target, old, file.fileno())
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if old and error.errno in (errno.EBUSY, errno.EROFS, errno.EACCES, errno.EPERM, errno.EINVAL):
            return False
        raise
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
    return True


def _take_after(target: str, old: os.stat_result, draft: int) -> None:
    os.fchown(draft, old.st_uid, old.st_gid)
    os.fchmod(draft, stat.S_IMODE(old.st_mode))
    # Access lists and SELinux labels, where the file system has them.
    with contextlib.suppress(OSError):
        for name in os.listxattr(target):
            os.setxattr(draft, name, os.getxattr(target, name))
