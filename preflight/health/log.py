"""What a run has to say. It is held back until the end, since a log on a dead disk blocks whoever writes to it."""

from __future__ import annotations

import syslog

from preflight.findings.results import Report
from preflight.system.children import in_a_child
from preflight.system.launch import tell
from preflight.text import printable

_SECONDS = 2.0


class Log:
    def __init__(self) -> None:
        self._lines: list[tuple[int, str]] = []

    def __call__(self, message: str, priority: int = syslog.LOG_WARNING) -> None:
        self._lines.append((priority, printable(message)))

    def summarise(self, command: str, report: Report) -> None:
        problems = (each for each in report.results if each.is_problem)
        for line in (*report.notes, *(f"{e.status} {e.id}: {e.summary}: {e.observed}" for e in problems)):
            self(line, syslog.LOG_NOTICE)
        self(f"{command}: {report.verdict}", syslog.LOG_INFO)

    def flush(self, seconds: float) -> None:
        def send() -> None:
            syslog.openlog("preflight", syslog.LOG_PID, syslog.LOG_DAEMON)
            for priority, message in self._lines:
                syslog.syslog(priority, message)

        in_a_child("syslog", send, min(_SECONDS, seconds))
        for priority, message in self._lines:
            if priority <= syslog.LOG_WARNING:
                tell(message)
