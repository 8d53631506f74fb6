"""Which drivers run which CUDA, and which GPUs run which compiled code."""

from __future__ import annotations

import re
from collections.abc import Iterable

# The oldest driver of each major release. Any minor release runs on it, but for newer PTX and driver calls.
DRIVER_FLOORS = {11: (450, 80, 2), 12: (525, 60, 13), 13: (580,)}
# Jetson's GPUs. Until CUDA 13.2 they shared no cubin with the other GPUs of their architecture.
TEGRAS = ((5, 3), (6, 2), (7, 2), (8, 7))
_TEGRAS_UNIFIED = (13, 2)


def numbers(version: str | None) -> tuple[int, ...]:
    """The leading dotted numbers of a version."""
    found = re.match(r"[0-9]{1,9}(\.[0-9]{1,9})*", version or "")
    return tuple(map(int, found[0].split("."))) if found else ()


def newest_major(driver: str | None) -> int | None:
    """The newest major release of CUDA that a driver of this version runs."""
    return max((major for major, floor in DRIVER_FLOORS.items() if numbers(driver) >= floor), default=None)


def code_for(capability: tuple[int, int], architectures: Iterable[str], toolkit: tuple[int, ...] = ()) -> str | None:
    """cubin or ptx, whichever the GPU would run of a build's sm_* and compute_* list; None if neither."""
    kinds = set()
    for architecture in architectures:
        found = re.fullmatch(r"(sm|compute)_([0-9]{1,3})([0-9])([af]?)", architecture)
        if not found:
            continue
        built, suffix = (int(found[2]), int(found[3])), found[4]
        same_family = built[0] == capability[0] and built <= capability
        is_apart = built in TEGRAS or (capability in TEGRAS and toolkit < _TEGRAS_UNIFIED)
        is_exact = suffix == "a" or (found[1] == "sm" and is_apart)
        moves_forward = found[1] == "compute" and not suffix and built <= capability
        if built == capability if is_exact else same_family or moves_forward:
            kinds.add("cubin" if found[1] == "sm" else "ptx")
    return min(kinds, default=None)
