"""What the job's program imports, and whether its Python has all that. None of the job's code is run."""

from __future__ import annotations

import os
from collections.abc import Mapping

from preflight.facts import Absent, Fact
from preflight.facts.job import Job
from preflight.facts.program import Entry, Imports, ImportTrial
from preflight.probes import IMAGE, TRIED, Probing, probe
from preflight.probes.program.entry import in_its_folder, without_a_program
from preflight.probes.root import Root

_TRIAL_SECONDS = 180.0
_PLAINLY = Probing()


@probe("imports", IMAGE, child="program", unless=without_a_program, of_the_command=True)
def read_imports(
    job: Job, variables: Mapping[str, str], root: Root, entry: Entry, probing: Probing = _PLAINLY
) -> Fact[Imports]:
    from preflight.probes.program._imports.survey import survey

    if not entry.path or entry.missing_interpreter or not entry.is_executable:
        return Absent("the job's launcher does not start")
    return survey(job, in_its_folder(job, variables), root, entry, probing.deep)


def _unless_deep(probing: Probing) -> Absent | None:
    return None if probing.deep else Absent("only --deep imports the job's packages")


@probe("import_trial", TRIED, child="imports", seconds=_TRIAL_SECONDS, unless=_unless_deep, of_the_command=True)
def try_imports(job: Job, variables: Mapping[str, str], imports: Imports) -> Fact[ImportTrial]:
    from preflight.probes.program._imports.trial import run_statements

    if not imports.statements:
        return Absent("the program surely imports no installed package")
    is_script = job.entry_script and not job.start.module
    first = os.path.dirname(os.path.realpath(job.entry_script or "")) if is_script else ""
    return run_statements(imports, first, job.start.folder, variables)
