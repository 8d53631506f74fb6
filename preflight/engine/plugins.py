"""Checks from outside. Their code runs only in children, so one that breaks or hangs spoils nothing else."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from preflight.engine.catalog import all_checks
from preflight.engine.resolver import Resolver
from preflight.facts import Absent, Failed
from preflight.facts.snapshot import Snapshot
from preflight.findings import Check, Finding, Probe, skip, unknown
from preflight.findings.fixes import Advice
from preflight.findings.results import WORST_FIRST
from preflight.system.children import Children
from preflight.text.errors import InputError
from preflight.text.redaction import redact

GROUP = "preflight.checks"
_SECONDS = 10.0


class Source(NamedTuple):
    name: str
    # a file, or a module
    place: str


class Declared(NamedTuple):
    """A plugin's check, as far as this process may know it."""

    id: str
    source: Source
    blame: str = "node"
    after: tuple[str, ...] = ()
    assumes: tuple[str, ...] = ()
    page: str = ""
    # why it cannot run
    problem: str = ""

    def standing_for(self, finding: Finding) -> Check:
        def function() -> Finding:
            return finding

        function.__doc__ = self.page or self.problem or self.id
        return Check(self.id, function, self.blame, self.after, self.assumes)


def find_sources(folder: str | None) -> list[Source]:
    try:
        names = sorted(os.listdir(folder)) if folder else []
    except OSError as error:
        raise InputError(f"cannot read the checks folder {folder}: {error.strerror}") from None
    files = (name for name in names if name.endswith(".py") and not name.startswith(("_", ".")))
    return [*(Source(name[:-3], os.path.abspath(f"{folder}/{name}")) for name in files), *_entry_points()]


def _entry_points() -> Iterator[Source]:
    """Only a distribution that mentions the group is worth importing importlib.metadata for."""
    for site in filter(os.path.isdir, sys.path):
        for name in os.listdir(site) if os.access(site, os.R_OK) else ():
            listing = f"{site}/{name}/entry_points.txt"
            if name.endswith((".dist-info", ".egg-info")) and os.access(listing, os.R_OK):
                with open(listing, "rb") as file:
                    if f"[{GROUP}]".encode() not in file.read():
                        continue
                from importlib.metadata import Distribution

                points = Distribution.at(f"{site}/{name}").entry_points
                yield from (Source(point.name, point.module) for point in points if point.group == GROUP)


def declare(sources: Sequence[Source], timeout: float | None) -> list[Declared]:
    with Children() as children:
        for number, source in enumerate(sources):
            children.start(f"{source.name} plugin", {str(number): _step(_declarations, source)}, timeout or _SECONDS)
        answers = children.collect()
    declared: dict[str, Declared] = {}
    for number, source in enumerate(sources):
        found = answers[str(number)]
        taken = (
            [each.id for each in found if each.id in declared or each.id in all_checks()]
            if isinstance(found, list)
            else []
        )
        if taken or not isinstance(found, list):
            reason = f"the id {taken[0]} is taken" if taken else _without_secrets(found.failed)
            found = [Declared(f"plugin.{source.name}", source, problem=f"{source.place} cannot be loaded: {reason}")]
        declared.update((each.id, each) for each in found)
    return list(declared.values())


def run(declared: Iterable[Declared], snapshot: Snapshot, is_live: bool, timeout: float | None) -> list[Check]:
    """Each check, with its finding already made."""
    declared = list(declared)
    with Children() as children:
        for each in declared:
            if not each.problem:
                children.start(each.id, {each.id: _step(_finding, each, snapshot, is_live)}, timeout or _SECONDS)
        answers = children.collect()
    outcomes = ((each, answers.get(each.id, Failed(each.problem))) for each in declared)
    return [
        each.standing_for(_without_secrets(answer if isinstance(answer, Finding) else unknown(answer.failed)))
        for each, answer in outcomes
    ]


def _without_secrets(value: Any) -> Any:
    """A plugin sees every variable, and what it finds is also stored and sent to other nodes."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_without_secrets, value))
    return redact(value, os.environ) if isinstance(value, str) else value


def _step(function: Any, *arguments: object) -> Any:
    return lambda _: function(*arguments)


def _members(source: Source) -> dict[str, Any]:
    if not source.place.startswith("/"):
        return vars(importlib.import_module(source.place))
    module = sys.modules[f"preflight_plugin_{source.name}"] = type(sys)(f"preflight_plugin_{source.name}")
    module.__file__ = source.place
    with open(source.place, "rb") as file:
        exec(compile(file.read(), source.place, "exec", dont_inherit=True), vars(module))
    return vars(module)


def _declarations(source: Source) -> list[Declared]:
    checks = [each for each in _members(source).values() if isinstance(each, Check)]
    if not checks:
        raise ValueError("it declares no check")
    for each in checks:
        if not re.fullmatch(r"[a-z][a-z0-9_]*\.[a-z0-9_]+", each.id):
            raise ValueError(f"{each.id!r} is not an id such as site.name")
        if not set(each.blame.split("|")) <= {"node", "container", "job"}:
            raise ValueError(f"the blame of {each.id} should be node, container or job")
    # Only built-in checks can come first, so that no two plugins wait for each other.
    return [
        Declared(
            each.id, source, each.blame, tuple(id for id in each.after if id in all_checks()), each.assumes, each.page
        )
        for each in checks
    ]


def _finding(declared: Declared, snapshot: Snapshot, is_live: bool) -> Finding:
    members = _members(declared.source)
    function = next(each.function for each in members.values() if isinstance(each, Check) and each.id == declared.id)
    resolver = Resolver(snapshot)
    for name in function.__code__.co_varnames[: function.__code__.co_argcount]:
        if isinstance(members.get(name), Probe):
            replayed = Failed("a plugin's probe does not run on a saved snapshot")
            resolver.provide(name, resolver.call(members[name].function, f"the probe {name}") if is_live else replayed)
    outcome = resolver.call(function, f"the check {declared.id}")
    if isinstance(outcome, (Absent, Failed)):
        return skip(outcome.absent) if isinstance(outcome, Absent) else unknown(outcome.failed)
    if not isinstance(outcome, Finding) or outcome.status not in WORST_FIRST:
        return unknown(f"the check {declared.id} returned no finding")
    # Rebuilt from plain text, so that nothing of the plugin's is loaded into the parent.
    fixes = tuple(fix if type(fix).__module__ == Advice.__module__ else Advice(str(fix)) for fix in outcome.fixes)
    return Finding(outcome.status, str(outcome.summary), str(outcome.observed), str(outcome.expected), fixes)
