"""Triton's cache and C compiler."""

from __future__ import annotations

import os
from collections.abc import Mapping

from preflight.facts import Absent, Fact
from preflight.facts.software import EntryScript, Jit
from preflight.probes import IMAGE, probe
from preflight.probes.node.mounts import file_systems
from preflight.probes.program.entry_script import without_a_script
from preflight.probes.program.python import which
from preflight.probes.root import Root


@probe("jit", IMAGE, child="program", unless=without_a_script)
def read_jit(entry_script: EntryScript, root: Root, variables: Mapping[str, str]) -> Fact[Jit]:
    if "compile" not in entry_script.uses:
        return Absent("the entry script compiles no kernels")
    home = variables.get("TRITON_HOME") or variables.get("HOME") or os.path.expanduser("~")
    cache = os.path.realpath(variables.get("TRITON_CACHE_DIR") or f"{home}/.triton/cache")
    kinds = file_systems(root)
    point = max((point for point in kinds if f"{cache}/".startswith(point.rstrip("/") + "/")), key=len, default="")
    compilers = [variables["CC"]] if variables.get("CC") else ["gcc", "clang"]
    return Jit(cache, kinds.get(point, ""), any(which(name, variables) for name in compilers))
