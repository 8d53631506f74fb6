"""How GPUs are joined by NVLink."""

from __future__ import annotations

import re
from collections.abc import Sequence

from preflight.facts.gpu import NVSWITCH, Gpu

_NOT_SUPPORTED = 3
# Volta to Blackwell chips that are sold as modules. The others come on plug-in cards alone.
_MODULE_CHIPS = ((7, 0), (8, 0), (9, 0), (10, 0), (10, 3))
# The same chips on a card, or as a virtual GPU.
_CARD = r"PCI|NVL\b|RTX|TITAN|Quadro|Active|\bA[34]0\b|GRID|-[0-9]+[CQ]$"


def is_in_fabric(gpu: Gpu) -> bool:
    return bool(gpu.fabric and gpu.fabric.state and gpu.fabric.status != _NOT_SUPPORTED)


def is_switched(gpu: Gpu) -> bool:
    return NVSWITCH in (gpu.nvlink_ends or ()) or is_in_fabric(gpu)


def is_wired(gpu: Gpu) -> bool:
    """Whether its links are part of the board. A card has none until somebody fits a bridge.

    NVML does not tell a module from a card, so the name is read, but only to excuse a GPU.
    """
    if NVSWITCH in (gpu.nvlink_ends or ()):
        return True
    return not re.search(_CARD, gpu.name) and (is_in_fabric(gpu) or gpu.capability in _MODULE_CHIPS)


def are_linked(first: Gpu, second: Gpu, gpus: Sequence[Gpu]) -> bool:
    """Whether traffic between these two of the job's GPUs stays off PCIe."""
    if not (first.nvlinks and second.nvlinks):
        return False
    if is_wired(first):
        return True
    if first.nvlink_ends:
        return second.address in first.nvlink_ends
    # A bridge joins two cards, so among more some pairs have none.
    return sum(bool(gpu.nvlinks) for gpu in gpus) == 2
