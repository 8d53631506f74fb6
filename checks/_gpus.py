"""What the checks of GPUs say in the same way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from preflight.findings import Finding, fail, ok, skip, unknown
from preflight.findings.fixes import Advice, Fix
from preflight.findings.remedies import RESTART_FABRIC_MANAGER, reset_gpus
from preflight.predict.gpu_model import Gpu
from preflight.predict.gpus import JobGpus
from preflight.predict.premises import NCCL
from preflight.predict.shape import Shape
from preflight.text import listed

from ._shared import joined

UNUSED = "the job may not use this GPU"


def for_nvidia_smi(gpus: Iterable[Gpu]) -> str:
    return ",".join(gpu.uuid or str(gpu.number) for gpu in gpus)


def reset(gpus: Iterable[Gpu]) -> Fix:
    return reset_gpus(for_nvidia_smi(gpus))


def restart_fabric(gpus: Iterable[Gpu]) -> Fix:
    if any(gpu.multi_node for gpu in gpus):
        return Advice("Have the fabric manager on the rack's switch trays checked, then reset the GPUs.", "reset")
    return RESTART_FABRIC_MANAGER


def faulty(job_gpus: JobGpus, summary: str, faults: Mapping[Gpu, str], *fixes: Fix) -> Finding:
    observed = joined(f"{gpu} {fault}" for gpu, fault in faults.items())
    return fail(summary, observed, fixes=fixes).unless_unused(not faults.keys() & job_gpus.taken and UNUSED)


def quiet(job_gpus: JobGpus, reading: Callable[[Gpu], object], subject: str, verdict: str) -> Finding:
    """The finding where no fault was seen: a pass only if every GPU answered."""
    silent = [gpu for gpu in job_gpus.visible if reading(gpu) is None]
    if len(silent) == len(job_gpus.visible):
        return skip(f"the GPUs do not report {subject}")
    return unknown(f"{listed(silent)} did not report {subject}") if silent else ok(verdict)


def may_not_use_nccl(shape: Shape, doubts: Mapping[str, str]) -> str | None:
    """The doubt about a fault that stops NCCL and leaves CUDA working."""
    return doubts.get(NCCL) or ("one rank may never start NCCL" if shape.nodes * shape.ranks == 1 else None)
