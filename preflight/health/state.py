"""What is remembered between runs, in one file under a lock."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple, Optional

from preflight.errors import InputError
from preflight.facts.codec import decode, encode
from preflight.facts.site import History
from preflight.storage import read_limited, write_atomically
from preflight.text import MIB

FORMAT = 1


class Drain(NamedTuple):
    reason: str
    checks: tuple[str, ...]
    # how many health checks in a row have found those in order
    passes: int = 0


class State(NamedTuple):
    boot_id: str = ""
    history: History = History()
    # what each check saw of an event, which holds until a reboot or an administrator's resume
    events: dict[str, str] = {}
    # how often each kernel log message had come when an administrator resumed the node
    forgiven: dict[str, int] = {}
    drain: Optional[Drain] = None  # noqa: UP045  (the codec evaluates it on Python 3.9)


class Store:
    def __init__(self, folder: str, node: str, log: Callable[[str], None]) -> None:
        # By node, since several slurmd may share a machine or a folder.
        self._path, self._log = f"{folder}/{node.replace('/', '_')}.json", log

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Prologs of different jobs and the health check may run at once."""
        with contextlib.ExitStack() as stack:
            try:
                os.makedirs(os.path.dirname(self._path), exist_ok=True)
                fcntl.flock(stack.enter_context(open(f"{self._path}.lock", "w", opener=_private)), fcntl.LOCK_EX)
            except OSError as error:
                self._log(f"cannot lock {self._path}: {error.strerror}")
            yield

    def load(self) -> State:
        if not os.path.exists(self._path):
            return State()
        try:
            document = json.loads(read_limited(self._path, 16 * MIB))
            if document["kind"] != "state" or document["format"] > FORMAT:
                raise InputError("it is not a state file of a format that this preflight reads")
            state: State = decode(State, document, "state")
        except (InputError, ValueError, KeyError, TypeError, RecursionError) as error:
            aside = f"{self._path}.damaged-{os.urandom(3).hex()}"
            os.rename(self._path, aside)
            self._log(f"the state file is damaged ({error}), and was set aside as {aside}")
            return State()
        return state

    def save(self, state: State) -> None:
        try:
            write_atomically(self._path, json.dumps({"format": FORMAT, "kind": "state", **encode(state)}) + "\n")
        except InputError as error:
            self._log(str(error))


def _private(path: str, flags: int) -> int:
    """Whoever can open the lock can hold it."""
    return os.open(path, flags, 0o600)
