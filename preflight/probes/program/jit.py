"""Triton's cache and C compiler."""

from __future__ import annotations

import os
from collections.abc import Mapping

from preflight.facts import Absent, Fact
from preflight.facts.building import Habits
from preflight.facts.software import EntryScript, Jit
from preflight.probes import IMAGE, probe
from preflight.probes.node.mounts import file_system_of
from preflight.probes.program.building import caches
from preflight.probes.program.entry_script import without_a_script
from preflight.probes.program.python import which
from preflight.probes.root import Root


@probe("jit", IMAGE, child="program", unless=without_a_script)
def read_jit(entry_script: EntryScript, habits: Fact[Habits], root: Root, variables: Mapping[str, str]) -> Fact[Jit]:
    if not getattr(habits, "triton", "compile" in entry_script.uses):
        return Absent("the entry script compiles no kernels")
    cache = os.path.realpath(caches(variables)["TRITON_CACHE_DIR"])
    compilers = [variables["CC"]] if variables.get("CC") else ["gcc", "clang"]
    return Jit(cache, file_system_of(cache, root), any(which(name, variables) for name in compilers))
