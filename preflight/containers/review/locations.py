"""The line of a container's file at which a finding is mended."""

from __future__ import annotations

import re
from collections.abc import Iterator

from preflight.containers.config import Container
from preflight.facts.location import Location, location_of
from preflight.findings.fixes import Fix, LaunchFlag, RenameVariables, SetVariable, Together, UnsetVariable
from preflight.findings.results import Result
from preflight.syntax.words import part_of


def located(result: Result, config: Container) -> Result:
    """Where nothing nearer is known, it is the line that names the container."""
    if not result.is_problem or result.blame == "node":
        return result
    flaws = [flaw.at for flaw in config.workload if flaw and flaw.observed == result.observed]
    words = (*flaws, *(word for fix in result.fixes for word in _changed_by(fix, config)))
    found = next(filter(None, map(_near, words)), None) or result.location
    # In a script of several lines, it is the line with what was observed.
    if not flaws and (flag := re.match(r"--?[\w.-]+|[\w.]+=", result.observed)):
        found = next(filter(None, map(_near, _in_command(config, flag[0]))), found)
    if not found and result.id.startswith("launch."):
        found = next(filter(None, map(location_of, config.command)), None)
    return result._replace(location=found or location_of(config.subject.name))


def _near(word: str) -> Location | None:
    location = location_of(word)
    return location and location._replace(near=str(word))


def _changed_by(fix: Fix, config: Container) -> Iterator[str]:
    if isinstance(fix, Together):
        yield from (word for part in fix.parts for word in _changed_by(part, config))
    elif isinstance(fix, LaunchFlag):
        yield from _in_command(config, fix.flag, "--" + fix.flag[2:].replace("-", "_"))
        yield config.launcher_variables.get("PET_" + fix.flag[2:].replace("-", "_").upper(), "")
    elif isinstance(fix, (SetVariable, UnsetVariable, RenameVariables)):
        name = fix.renames[0][0] if isinstance(fix, RenameVariables) else fix.name
        yield from _in_command(config, f"{name}=")
        value = config.variables.get(name, "")
        yield part_of(value, f"{name}=" * (name in config.passed_variables))


def _in_command(config: Container, *texts: str) -> Iterator[str]:
    return (part_of(word, text) for word in config.command for text in texts if text in word)
