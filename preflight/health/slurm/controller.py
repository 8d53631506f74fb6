"""Asks and tells slurmctld about this node, through scontrol."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from preflight.facts.site import SlurmSettings

# A prolog has no PATH.
_USUAL_PLACES = "/usr/bin:/usr/local/bin:/opt/slurm/bin:/cm/shared/apps/slurm/current/bin"
_SECONDS = 5


class NodeState(NamedTuple):
    # drained, draining or down
    is_out: bool
    reason: str


class Controller:
    def __init__(self, node: str, settings: SlurmSettings, log: Callable[[str], None]) -> None:
        self._node, self._settings, self._log = node, settings, log

    def state(self) -> NodeState | None:
        """None where the controller does not answer."""
        shown = self._scontrol("show", "node", self._node) or ""
        state = re.search(r"^\s*State=(\S+)", shown, re.MULTILINE)
        reason = re.search(r"^\s*Reason=(.*?)(?: \[[^\]\n]*@[^\]\n]*\])?$", shown, re.MULTILINE)
        return state and NodeState(bool(re.search("DRAIN|DOWN|FAIL", state[1])), reason[1] if reason else "")

    def drain(self, reason: str) -> bool:
        return self._update("state=drain", f"reason={reason}")

    def resume(self) -> bool:
        return self._update("state=resume")

    def _update(self, *changes: str) -> bool:
        return self._scontrol("update", f"nodename={self._node}", *changes) is not None

    def _scontrol(self, *arguments: str) -> str | None:
        places = ":".join(filter(os.path.isabs, f"{os.environ.get('PATH', '')}:{_USUAL_PLACES}".split(":")))
        program = self._settings.scontrol or shutil.which("scontrol", path=places) or "/usr/bin/scontrol"
        variables = {**os.environ, "SLURM_CONF": self._settings.conf} if self._settings.conf else None
        try:
            finished = subprocess.run([program, *arguments], env=variables, capture_output=True, timeout=_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            self._log(f"scontrol {arguments[0]} failed: {error}")
            return None
        if finished.returncode:
            self._log(f"scontrol {arguments[0]} failed: {os.fsdecode(finished.stderr).strip()}")
        return None if finished.returncode else os.fsdecode(finished.stdout)
