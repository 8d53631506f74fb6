"""What the entry script does that matters before launch, read from its syntax tree. None of it is run."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Mapping

from preflight.facts import Absent, Fact
from preflight.facts.job import Job
from preflight.facts.software import EntryScript, Python
from preflight.probes import IMAGE, probe
from preflight.probes.program.own_modules import find_module, own_sources, project_folders
from preflight.probes.program.own_variables import last_name, variables_set
from preflight.probes.program.python import read_python, which
from preflight.probes.program.sources import nodes_of, read_source
from preflight.probes.root import Root
from preflight.system.children import attempt

NOT_FOUND = Absent("the entry script was not found")
_WORTH_PARSING = rb"init_process_group|compile|triton|jax|tensorflow"
_USES = {"torch.compile": "compile", "triton": "compile", "jax": "grpc", "tensorflow": "grpc"}


def without_a_script(job: Job) -> Absent | None:
    return None if job.entry_script else NOT_FOUND


@probe("entry_script", IMAGE, child="program", unless=without_a_script)
def read_entry_script(job: Job, variables: Mapping[str, str], root: Root) -> Fact[EntryScript]:
    python = attempt(read_python, job, variables, root)
    name = job.entry_script
    path = name and (name if os.path.isfile(name) else which(name, variables))
    search_path = python.search_path if isinstance(python, Python) else variables.get("PYTHONPATH", "").split(":")
    if name and not path and name.endswith(".py"):
        path = find_module(name, search_path)
    if not (name and path):
        return NOT_FOUND
    first_line = Root().read_bytes(path, 256).partition(b"\n")[0]
    if re.match(rb"#!.*\b(ba|da|k|z|t?c)?sh\b", first_line):
        return EntryScript(name, starts_group=False, destroys_group=False, is_shell=True)
    if not (path.endswith(".py") or re.match(rb"#!.*python", first_line)):
        return Absent("the job's program is no script")
    path = os.path.abspath(path)
    source = read_source(path)
    nodes = nodes_of(path) if re.search(_WORTH_PARSING, source) else []
    names = set(map(last_name, nodes))
    folders = project_folders(path, search_path)
    sets = set(variables_set(path, folders, variables, is_entry=True))
    sets.update(name for each in own_sources(path, folders) for name in variables_set(each, folders, variables))
    uses = {_USES[used] for node in nodes for used in _used(node) if used in _USES}
    if _asks_for_gloo(nodes) and b"nccl" not in source:
        uses.add("gloo")
    starts, destroys = "init_process_group" in names, "destroy_process_group" in names
    return EntryScript(name, starts, destroys, sets=tuple(sorted(sets)), uses=tuple(sorted(uses)))


def _asks_for_gloo(nodes: list[ast.AST]) -> bool:
    calls = (node for node in nodes if isinstance(node, ast.Call) and last_name(node.func) == "init_process_group")
    backends = [[*call.args[:1], *(each.value for each in call.keywords if each.arg == "backend")] for call in calls]
    return {getattr(given[0], "value", None) if given else None for given in backends} == {"gloo"}


def _used(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [(node.module or "").partition(".")[0]]
    return [ast.unparse(node)] if isinstance(node, ast.Attribute) and node.attr == "compile" else []
