"""With one task for each GPU, the first on a node meets and hands the verdict to the others.

They talk over an abstract Unix socket, which needs no file and ends with its process. Anyone may bind or connect to
such a name, so it ends in a part that cannot be guessed, and each side asks the kernel for the other's user.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import socket
import struct
import time
from collections.abc import Callable

from preflight.cluster.channel import MEMBER_BYTES, nonce
from preflight.cluster.messages import SharedResult
from preflight.cluster.place import Siblings
from preflight.facts.codec import decode, encode
from preflight.text.errors import InputError

# The tasks of a node start together, so one that is later than this is not coming.
_START_SECONDS = 10
# a little over the default deadline of the GPU driver
PROBING_SECONDS = 100
_STOP, _GO = b"1", b"0"


def _prefix(siblings: Siblings) -> str:
    return "preflight-" + hashlib.sha256(os.fsencode(f"{os.getuid()} {siblings.name}")).hexdigest()[:32]


def _addresses(siblings: Siblings) -> set[bytes]:
    with contextlib.suppress(OSError), open("/proc/net/unix", "rb") as sockets:
        return {b"\0" + name for name in re.findall(rf" @({_prefix(siblings)}\w{{32}})\n".encode(), sockets.read())}
    return set()


def _is_ours(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())


class Leader:
    def __init__(self, siblings: Siblings, seconds: float = _START_SECONDS) -> None:
        self._number = siblings.number - 1
        self._deadline = time.monotonic() + seconds
        self._followers: list[socket.socket] = []
        self._listener = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError):
            self._listener.bind(f"\0{_prefix(siblings)}{nonce()}")
            self._listener.listen(socket.SOMAXCONN)

    def hear(self) -> list[SharedResult]:
        """What the other tasks have found on the GPUs that only they can see."""
        self._let_in()
        heard: list[SharedResult] = []
        for follower in self._followers:
            with contextlib.suppress(OSError, ValueError, InputError), follower.makefile("rb") as lines:
                heard += decode(tuple[SharedResult, ...], json.loads(lines.readline(MEMBER_BYTES)), "findings")
        return heard

    def release(self, stops: bool) -> None:
        self.send(_STOP if stops else _GO)

    def send(self, message: bytes) -> None:
        self._let_in()
        for follower in self._followers:
            with follower, contextlib.suppress(OSError):
                follower.sendall(message)

    def _let_in(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            # Those that wait already are let in however late it is, but callers without end do not hold this task.
            spare_tries = self._number + socket.SOMAXCONN
            while len(self._followers) < self._number and spare_tries:
                left = self._deadline - time.monotonic()
                spare_tries -= left <= 0
                self._listener.settimeout(max(0, left))
                follower = self._listener.accept()[0]
                follower.settimeout(PROBING_SECONDS)
                if _is_ours(follower):
                    self._followers.append(follower)
                else:
                    follower.close()


def follow(siblings: Siblings, findings: Callable[[], tuple[SharedResult, ...]]) -> bool | None:
    """Whether the job is stopped; None if there is no first task to ask, or it died."""
    connection = connect(siblings, _START_SECONDS)
    if connection is None:
        return None
    with connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(json.dumps(encode(findings())).encode() + b"\n")
        with contextlib.suppress(ConnectionError):
            return {_STOP: True, _GO: False}.get(connection.recv(1))
    return None


def connect(siblings: Siblings, seconds: float) -> socket.socket | None:
    """A connection to the node's first task, if that listens in time."""
    deadline = time.monotonic() + seconds
    while True:
        is_last_try = time.monotonic() >= deadline
        for address in _addresses(siblings):
            connection = socket.socket(socket.AF_UNIX)
            # A listener that never accepts would otherwise hold this task once its queue is full.
            connection.setblocking(False)
            if connection.connect_ex(address) == 0 and _is_ours(connection):
                connection.setblocking(True)
                return connection
            connection.close()
        if is_last_try:
            return None
        time.sleep(0.05)
