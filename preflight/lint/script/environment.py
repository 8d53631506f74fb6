"""The job's program, where the script activates a virtual environment that is on this machine."""

from __future__ import annotations

import os
import re
import sys
from functools import partial
from typing import Any

from preflight.facts.job import Job
from preflight.facts.program import Entry
from preflight.lint.script.launches import Launch
from preflight.probes.program.entry import read_entry, without_a_program
from preflight.probes.program.imports import read_imports
from preflight.probes.root import Root
from preflight.syntax.words import UNKNOWN
from preflight.system.children import in_time
from preflight.text.errors import InputError

_SECONDS = 5.0


def program_facts(launch: Launch) -> dict[str, Any]:
    """The facts that the `program` checks ask for; none unless the script says where everything is."""
    start, job = launch.start, launch.job
    prefix, given = start.variables.get("VIRTUAL_ENV", UNKNOWN), launch.command.variables
    own = [entry for entry in given.get("PYTHONPATH", "").split(":") if entry.strip(UNKNOWN)]
    is_doubtful = start.may_have_installed or start.unseen or start.moved_by or "PYTHON_EXEC" in given
    if is_doubtful or UNKNOWN in "".join([prefix, start.folder, *own]) or without_a_program(job):
        return {}
    variables = {"PATH": f"{prefix}/bin", "VIRTUAL_ENV": prefix, "PYTHONPATH": ":".join(own)}
    if not given.get("PATH", "").startswith(f"{prefix}/bin:"):
        return {}
    try:
        return in_time(_SECONDS, partial(_look, job, variables, start.has_moved), start.folder)
    except InputError:
        return {}


def _look(job: Job, variables: dict[str, str], is_folder_named: bool, folder: str) -> dict[str, Any]:
    """In a child, since it changes the folder and may meet a dead mount."""
    prefix, root = variables["VIRTUAL_ENV"], Root()
    if not (os.path.isdir(folder) and os.path.isfile(f"{prefix}/pyvenv.cfg") and job.start.command):
        return {}
    path = os.path.join(f"{prefix}/bin", job.start.command)
    first_line = root.text(path, 1 << 12).partition("\n")[0]
    python = first_line[2:].strip() if first_line.startswith("#!") else path
    if os.path.dirname(python) != f"{prefix}/bin" or not _is_trusted(python, root):
        return {}
    os.chdir(folder)
    entry = read_entry(job, variables)
    if not isinstance(entry, Entry) or (entry.missing_script and not is_folder_named):
        # It may be submitted from another folder.
        return {}
    return {"entry": entry, "imports": read_imports(job, variables, root, entry)}


def _is_trusted(python: str, root: Root) -> bool:
    """The probes start this Python, and a script must not choose what lint runs. So it is ours or the system's."""
    real = os.path.realpath(python)
    is_installed = real == os.path.realpath(sys.executable) or bool(
        re.fullmatch(r"/usr/(local/)?bin/python3[.0-9]*", real)
    )
    return is_installed and root.text(real, 4).startswith("\x7fELF")
