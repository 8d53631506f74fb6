"""Stand-ins for what only the running job knows: the names of its nodes, and its id."""

from __future__ import annotations

import re
from collections.abc import Mapping

from preflight.job import sbatch
from preflight.job.sbatch import Layout
from preflight.syntax.bash.text import DEFAULT, FIRST_SYMBOL, SYMBOLS, Mark, Text, joined, written
from preflight.syntax.options import Options
from preflight.syntax.words import UNKNOWN, Word

JOB_ID, NODE_LIST = chr(FIRST_SYMBOL), chr(FIRST_SYMBOL + 1)
_FIRST_NODE = FIRST_SYMBOL + 2
_MOST_NODES = 4096
# The note on a number that is each task's own, where the batch shell fills it in.
OF_THE_BATCH_SHELL = "batch shell"
# The note on a value that each task comes to by itself.
OF_EACH_TASK = "each task"
_PER_TASK = ("SLURM_NODEID", "SLURM_PROCID", "SLURM_LOCALID")


def node(index: int | None) -> str:
    return UNKNOWN if index is None or index >= _MOST_NODES else chr(_FIRST_NODE + index)


def index_of(name: str) -> int | None:
    return ord(name) - _FIRST_NODE if len(name) == 1 and ord(name) >= _FIRST_NODE else None


def spelt_out(text: Text, nodes: int | None) -> Text:
    """With names such as node1 in place of the stand-ins, for the readers of launchers."""
    if not re.search(f"[{SYMBOLS}]", text):
        return text
    names = {JOB_ID: "JOBID", NODE_LIST: UNKNOWN if not nodes else f"node[1-{nodes}]" if nodes > 1 else "node1"}
    return joined(
        written(names.get(part, part if (at := index_of(part)) is None else f"node{at + 1}"), part.place)
        if len(part) == 1
        else part
        for part in text.pieces(f"[{SYMBOLS}]|[^{SYMBOLS}]+")
    )


def as_text(value: object) -> Text:
    if isinstance(value, Text):
        return value
    place = Mark(value.file, value.line or 0) if isinstance(value, Word) else Mark()
    return written(UNKNOWN if value is None else str(value), place)


def of_the_batch_shell(directives: Options, layout: Layout, folder: str) -> dict[str, Text]:
    values = {
        **sbatch.batch_variables(directives, layout),
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), JOB_ID),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), NODE_LIST),
        **dict.fromkeys(("SLURMD_NODENAME", "HOSTNAME"), node(0)),
        "SLURM_SUBMIT_DIR": folder,
    }
    variables = {name: as_text(value) for name, value in values.items()}
    variables |= {name: variables[name].noted(OF_THE_BATCH_SHELL, name) for name in _PER_TASK}
    if not directives.every("nodes", "ntasks"):
        # sbatch's own command line may ask for more.
        variables |= {name: variables[name].noted(DEFAULT, "-N") for name in ("SLURM_NNODES", "SLURM_JOB_NUM_NODES")}
    return variables


def of_a_task(layout: Layout, is_last: bool, own_node: str) -> dict[str, Text]:
    values = {**sbatch.task_variables(layout, is_last), "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": None}
    values |= {"SLURMD_NODENAME": own_node, "HOSTNAME": own_node, "SLURM_LAUNCH_NODE_IPADDR": node(0)}
    values["RANDOM"] = written(UNKNOWN, Mark(note=OF_EACH_TASK, name="RANDOM"))
    return {name: as_text(value) for name, value in values.items()}


def answer(words: list[Text], variables: Mapping[str, str], nodes: int | None) -> str | None:
    """What a command prints that asks for the names or addresses of nodes. An address stands as its node does."""
    line = " ".join([words[0].rpartition("/")[2], *words[1:]])
    if re.fullmatch(f"scontrol show hostnames?( {NODE_LIST})?", line) and "SLURM_JOB_ID" in variables:
        is_listed = nodes and nodes <= _MOST_NODES
        return "".join(node(at) + "\n" for at in range(nodes or 0)) if is_listed else f"{node(0)}\n{UNKNOWN}\n"
    if re.fullmatch(r"hostname( -[sfiI]| --(short|fqdn|long|ip-address))?|uname -n", line):
        return variables.get("SLURMD_NODENAME", UNKNOWN) + "\n"
    if re.fullmatch(f"getent a?hosts(v4)? [{SYMBOLS}]", line):
        return f"{line[-1]} {UNKNOWN}\n"
    return None
