"""A fix as a change to a shell script."""

from __future__ import annotations

from collections.abc import Mapping

from preflight.facts.location import Location
from preflight.findings.fixes import Advice, Fix, RenameVariables, SetVariable, UnsetVariable
from preflight.text import quote


def for_script(fix: Fix, written: Mapping[str, Location]) -> Fix:
    """`written` says where the script sets each variable."""
    if isinstance(fix, SetVariable) and not fix.for_runtime:
        line = f"export {fix.name}={quote(fix.value)}"
        return Advice(line, place=f"at {written[fix.name]}" if fix.name in written else "above the launch command")
    if isinstance(fix, UnsetVariable) and fix.name in written:
        return Advice(f"Take {fix.name} out of {written[fix.name]}.")
    if isinstance(fix, RenameVariables) and all(wrong in written for wrong, _, _ in fix.renames):
        return Advice(" ".join(f"At {written[wrong]}, write {right} for {wrong}." for wrong, right, _ in fix.renames))
    return fix
