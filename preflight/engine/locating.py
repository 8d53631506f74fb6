"""Finds the line at which a finding is mended, and words its fixes for that file."""

from __future__ import annotations

import re
from collections.abc import Iterator

from preflight.facts.job import Job
from preflight.facts.location import COMMAND, Location
from preflight.findings import Finding
from preflight.findings.fixes import (
    Advice,
    Fix,
    LaunchFlag,
    RenameVariables,
    SetVariable,
    Together,
    UnsetVariable,
    revised,
)

# The field of the job that each launcher's flag sets.
_FIELDS = {
    **dict.fromkeys(("--nproc-per-node", "--num_processes", "--num_gpus", "--ntasks-per-node"), "nproc_per_node"),
    **dict.fromkeys(("--master-port", "--main_process_port", "--master_port"), "master_port"),
    **dict.fromkeys(("--nnodes", "--num_machines", "--num_nodes"), "nnodes"),
    **dict.fromkeys(("--master-addr", "--rdzv-endpoint"), "master_addr"),
    "--node-rank": "node_rank",
}


def located(finding: Finding, job: Job, blame: str) -> Finding:
    """Unless the check says where, it is at what the first fix changes, or at a variable that it names."""
    if not job.written or finding.status not in ("fail", "warn") or blame == "node":
        return finding
    names = [*(name for fix in finding.fixes[:1] for name in _changed(fix, job)), *_variables(finding)]
    # What a container lacks is not mended in its command.
    names += [COMMAND] * (blame == "job")
    location = finding.location or next((job.written[name] for name in names if name in job.written), None)
    return finding._replace(location=location, fixes=revised(finding.fixes, lambda fix: _as_key(fix, job)))


def _variables(finding: Finding) -> list[str]:
    return re.findall(r"\b\w*[A-Z]_\w+", finding.observed)


def _changed(fix: Fix, job: Job) -> Iterator[str]:
    if isinstance(fix, Together):
        yield from (name for part in fix.parts for name in _changed(part, job))
    elif isinstance(fix, (SetVariable, UnsetVariable)):
        yield fix.name
    elif isinstance(fix, RenameVariables):
        yield from (wrong for wrong, _, _ in fix.renames)
    elif isinstance(fix, LaunchFlag):
        yield fix.flag
        # In front of another launcher, srun counts launchers and not ranks.
        if fix.flag in _FIELDS and (fix.launcher != "srun" or job.launcher == "slurm"):
            yield _FIELDS[fix.flag]


def _as_key(fix: Fix, job: Job) -> Fix:
    """A flag whose value stands in a config file or a directive is mended there."""
    if not isinstance(fix, LaunchFlag):
        return fix
    where: Location | None = next((job.written[name] for name in _changed(fix, job) if name in job.written), None)
    return Advice(where.key + fix.value, place=f"in place of {where}") if where and where.key else fix
