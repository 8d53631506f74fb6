"""What srun and mpirun hand to their tasks, and where they put them."""

from __future__ import annotations

import re

from preflight.job.command import Command
from preflight.job.options import UNKNOWN, Parsed, positive

_PLACING = ("nodelist", "nodefile", "exclude", "relative", "jobid", "clusters", "het-group")
_ASKING_FOR_GPUS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "tres-per-task")
# A comma inside quotes does not end an item.
_EXPORTED_ITEM = r"""(?:"[^"]*"|'[^']*'|[^,])+"""


def under_srun(given: Parsed, command: Command) -> Command:
    inherited = command.variables
    export = given.last("export")
    if export is None:
        export = inherited.get("SRUN_EXPORT_ENV", inherited.get("SLURM_EXPORT_ENV", "ALL"))
    variables, overruled = _exported(export, inherited)
    # Each task gets its own.
    variables.update({f"SLURM_{each}": UNKNOWN for each in ("PROCID", "NODEID", "LOCALID")})
    if tasks := positive(given.last("ntasks")):
        variables["SLURM_NTASKS"] = str(tasks)
    # Slurm shows a step the GPUs that it was granted, whatever the variable said before.
    shown, granted = variables.get("CUDA_VISIBLE_DEVICES", ""), positive(inherited.get("SLURM_GPUS_ON_NODE"))
    if shown.count(",") + bool(shown) != granted and (granted or given.values(*_ASKING_FOR_GPUS)):
        variables.pop("CUDA_VISIBLE_DEVICES", None)

    is_moved = given.values(*_PLACING) or any(name.startswith("container") for name, _ in given.options)
    is_moved = is_moved or "SLURMD_NODENAME" not in inherited or "SRUN_CONTAINER" in inherited
    is_prepared = given.values("task-prolog", "propagate") or "SLURM_TASK_PROLOG" in inherited or UNKNOWN in export
    return command._replace(
        variables=variables,
        overruled=overruled,
        moved_by="srun" if is_moved else command.moved_by,
        prepared_by="srun" if is_prepared else command.prepared_by,
    )


def _exported(export: str, inherited: dict[str, str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """As srun's _build_user_env: first the list, and then over it all the variables, or else Slurm's own."""
    listed, takes_all = {}, False
    for written in re.findall(_EXPORTED_ITEM, export):
        item = written[1:-1] if written[0] == written[-1] and written[0] in "'\"" else written
        if item.upper() == "NONE":
            break
        takes_all = takes_all or item.upper() == "ALL" or item == UNKNOWN
        name, has_value, value = item.partition("=")
        if has_value or name in inherited:
            listed[name] = value if has_value else inherited[name]
    kept = {name: value for name, value in inherited.items() if takes_all or name.startswith("SLURM")}
    return {**listed, **kept}, tuple(name for name in listed if kept.get(name, listed[name]) != listed[name])


def under_mpirun(given: Parsed, command: Command) -> Command:
    variables = command.variables
    if passed := given.values("envlist", "envnone"):
        names = {"PATH", *",".join(passed).split(",")}
        variables = {name: value for name, value in variables.items() if name in names}
    lists = [variables.get("OMPI_MCA_mca_base_env_list", "")]
    lists += [each.partition("=")[2] for each in given.values("mca") if each.startswith("mca_base_env_list=")]
    items = [*";".join(lists).split(";"), *given.values("x", "env")]
    variables = {**variables, **dict(item.partition("=")[::2] for item in items if "=" in item)}
    is_prepared = given.values("tune") or any(UNKNOWN in item for item in items)
    return command._replace(
        variables=variables,
        moved_by="mpirun" if given.values("host", "hostfile", "nolocal") else command.moved_by,
        prepared_by="mpirun" if is_prepared else command.prepared_by,
    )
