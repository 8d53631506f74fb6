"""What the rules need of a scheduler."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from preflight.health.reason import Reason
from preflight.health.state import Drain


class Standing(NamedTuple):
    """A node as the scheduler has it."""

    # preflight's reason, if preflight has taken the node out of service
    ours: Reason | None = None
    # the reason, if somebody else has
    theirs: str | None = None
    # whether it has booted since the reason was set
    has_rebooted: bool = False
    # whether the scheduler may put it back into service by itself, as after a reboot
    may_lapse: bool = False
    # what has to end before it is resumed
    waits_for: str = ""
    # whether the scheduler has also given it up for dead
    is_down: bool = False


class Scheduler(Protocol):
    # the reason that the scheduler itself gives a node on which this run exits with a fault, if it drains it then
    own_reason: str

    def standing(self, remembered: Drain | None) -> Standing | None:
        """None where the scheduler does not answer."""

    def drain(self, reason: Reason) -> bool: ...

    def resume(self, node: Standing) -> bool: ...
