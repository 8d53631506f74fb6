"""What the entry script does that matters before launch, read from its syntax tree. None of it is run."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Mapping

from preflight.facts import Absent, Fact
from preflight.facts.job import Job
from preflight.facts.software import EntryScript
from preflight.probes import IMAGE, probe
from preflight.probes.program.python import which
from preflight.probes.root import Root

NOT_FOUND = Absent("the entry script was not found")
_LARGEST = 1 << 22
_WORTH_PARSING = rb"init_process_group|environ|compile|triton|jax|tensorflow"
# the variables on which a `fail` may rest
_JUDGED = r"NCCL_(SOCKET_(IF|FAM)|IB_(HCA|DISABLE|GID)|NET(_PLUGIN)?$|COMM_ID|ALGO|PROTO)|GLOO_|UCX_|CUDA_VISIBLE"
_USES = {"torch.compile": "compile", "triton": "compile", "jax": "grpc", "tensorflow": "grpc"}


@probe("entry_script", IMAGE, child="software")
def read_entry_script(job: Job, variables: Mapping[str, str]) -> Fact[EntryScript]:
    name = job.entry_script
    path = name and (name if os.path.isfile(name) else which(name, variables))
    if not (name and path):
        return NOT_FOUND
    first_line = Root().read_bytes(path, 256).partition(b"\n")[0]
    if re.match(rb"#!.*\b(ba|da|k|z|t?c)?sh\b", first_line):
        return EntryScript(name, starts_group=False, destroys_group=False, is_shell=True)
    if not (path.endswith(".py") or re.match(rb"#!.*python", first_line)):
        return Absent("the job's program is no script")
    source = Root().read_bytes(path, _LARGEST)
    nodes = list(ast.walk(ast.parse(source))) if re.search(_WORTH_PARSING, source) else []
    names = set(map(_name, nodes))
    sets = {variable for node in nodes for variable in _variables_set(node) if re.match(_JUDGED, variable)}
    uses = {_USES[used] for node in nodes for used in _used(node) if used in _USES}
    if _asks_for_gloo(nodes) and b"nccl" not in source:
        uses.add("gloo")
    starts, destroys = "init_process_group" in names, "destroy_process_group" in names
    return EntryScript(name, starts, destroys, sets=tuple(sorted(sets)), uses=tuple(sorted(uses)))


def _asks_for_gloo(nodes: list[ast.AST]) -> bool:
    calls = (node for node in nodes if isinstance(node, ast.Call) and _name(node.func) == "init_process_group")
    backends = [[*call.args[:1], *(each.value for each in call.keywords if each.arg == "backend")] for call in calls]
    return {getattr(given[0], "value", None) if given else None for given in backends} == {"gloo"}


def _name(node: ast.AST) -> str | None:
    return getattr(node, "attr", getattr(node, "id", None))


def _variables_set(node: ast.AST) -> Iterator[str]:
    keys: list[ast.expr | None] = []
    if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load) and _is_environ(node.value):
        keys = [node.slice]
    elif isinstance(node, ast.Call) and _changes_environ(node.func):
        yield from (keyword.arg for keyword in node.keywords if keyword.arg)
        keys = [key for first in node.args[:1] for key in (first.keys if isinstance(first, ast.Dict) else [first])]
    yield from (str(key.value) for key in keys if isinstance(key, ast.Constant))


def _changes_environ(method: ast.AST) -> bool:
    is_a_change = getattr(method, "attr", None) in ("setdefault", "pop", "update")
    return is_a_change and isinstance(method, ast.Attribute) and _is_environ(method.value)


def _is_environ(node: ast.AST) -> bool:
    return _name(node) == "environ"


def _used(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [(node.module or "").partition(".")[0]]
    return [ast.unparse(node)] if isinstance(node, ast.Attribute) and node.attr == "compile" else []
