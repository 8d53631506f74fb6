"""What a prolog or a health check can judge: the node, and none of any job's doings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import psutil

from preflight.facts.gpu import Nvml
from preflight.facts.node import Runtime
from preflight.facts.snapshot import Snapshot

# A prolog inherits the coming job's GPUs and shape.
_JOB_VARIABLES = r"SLURM_(?!CONF).*|(CUDA|ROCR|HIP|NVIDIA)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"


def job_variables(names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(_JOB_VARIABLES, name)]


def idle_gpus(variables: Mapping[str, str], is_prolog: bool) -> set[int] | None:
    """The GPUs on which nothing should be running; None for all."""
    if is_prolog:
        return {int(number) for number in re.findall(r"[0-9]{1,4}", variables.get("SLURM_JOB_GPUS", ""))}
    lines = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    return set() if any(re.match(r"slurmstepd: \[[0-9s]", line) for line in lines) else None


def as_the_node(snapshot: Snapshot, idle: set[int] | None) -> Snapshot:
    """Memory and processes on the other GPUs belong to running jobs."""
    nvml = snapshot.nvml
    if isinstance(nvml, Nvml) and idle is not None:
        gpus = (gpu if gpu.number in idle else gpu._replace(memory_used=0, processes=0) for gpu in nvml.gpus)
        nvml = nvml._replace(gpus=tuple(gpus))
    # Where slurmd itself runs in a container, that container is the node.
    return snapshot._replace(nvml=nvml, runtime=Runtime())
