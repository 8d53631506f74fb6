"""mpirun's processes and the slots that it has for them, as Open MPI counts both."""

from __future__ import annotations

import re

from preflight.facts.launch import Number, Sizes
from preflight.facts.location import location_of
from preflight.job.command import Command, Files
from preflight.job.scheduler import allocated_nodes
from preflight.job.values import positive
from preflight.syntax.words import UNKNOWN

_OF_OPEN_MPI = ("x", "mca", "allow-run-as-root", "tag-output", "report-bindings", "nooversubscribe")


def read(command: Command, files: Files) -> Sizes | None:
    given, variables = command.mpirun_options, command.variables
    tasks = positive(given.text("ntasks"))
    settings = [f"{option.name}={option.value}" for option in given]
    settings += [f"{name}={value}" for name, value in variables.items() if "_MCA_" in name]
    if not tasks or any(
        re.search(r"(?i)(?<!no)oversubscribe(?!=(0|false))|hostfile=\0|host=.*\0", s) for s in settings
    ):
        return None
    listed = [entry.partition(":")[2] for entry in ",".join(given.values("host")).split(",") if entry]
    is_open_mpi = bool(given.every(*_OF_OPEN_MPI))
    if given.every("hostfile"):
        text = command.read(given.text("hostfile"), files)
        lines = [line.partition("#")[0] for line in text.split("\n")] if isinstance(text, str) and not listed else []
        counts = [re.search(r"\sslots\s*=\s*([0-9]+)", line) for line in lines if line.strip()]
        slots, source, is_open_mpi = [count and positive(count[1]) for count in counts], "its hostfile", True
    elif listed:
        # In an allocation, a host that is named without a number keeps the slots that it has there.
        bare = None if allocated_nodes(variables) or not is_open_mpi or given.every("ntasks-per-node", "map-by") else 1
        slots, source = [positive(count) if count else bare for count in listed], "--host"
    else:
        slots, source = (
            [positive(variables.get("SLURM_NTASKS")) if allocated_nodes(variables) else None],
            "Slurm's tasks",
        )
    if not (slots and all(slots)) or any(UNKNOWN in each for each in given.values("map-by")):
        return None
    numbers = {
        "tasks": Number("-np ", tasks, location_of(given.text("ntasks"))),
        "slots": Number(source, sum(filter(None, slots))),
    }
    return Sizes("mpirun", numbers, "" if is_open_mpi else "MPICH and Intel MPI put several processes in a slot")
