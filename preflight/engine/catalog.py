"""Finds the checks, and picks among them by id or family."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterable
from functools import cache

from preflight.findings import Check
from preflight.text.errors import InputError
from preflight.text.spelling import nearest

FAMILIES = (
    *("shm", "hugepages", "limits", "net", "rdma", "nccl", "ucx"),
    *("gpu", "cuda", "torch", "launch", "node", "cluster"),
)


@cache
def all_checks() -> dict[str, Check]:
    package = importlib.import_module("preflight.checks")
    modules = (
        importlib.import_module(f"{package.__name__}.{each.name}") for each in pkgutil.iter_modules(package.__path__)
    )
    checks = [value for module in modules for value in vars(module).values() if isinstance(value, Check)]
    if not checks:
        raise RuntimeError("this installation has no checks; install preflight again")
    return {check.id: check for check in sorted(checks, key=lambda check: FAMILIES.index(check.family))}


def matching(names: Iterable[str], more_ids: Iterable[str] = ()) -> set[str]:
    """The ids that these ids and families stand for. `more_ids` are the plugins'."""
    families = {id: id.partition(".")[0] for id in (*all_checks(), *more_ids)}
    valid, ids = {*families, *families.values()}, set()
    for name in names:
        if name not in valid:
            raise InputError(f"no check or family is called {name!r}; did you mean {nearest(name[:60], valid, 60)}?")
        ids |= {id for id, family in families.items() if name in (id, family)}
    return ids
