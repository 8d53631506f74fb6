"""What the checks of a launch line's numbers share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from preflight.facts.job import Job
from preflight.facts.launch import Number
from preflight.findings.fixes import Advice
from preflight.predict.shape import Shape

SHAPE_FIRST = ["launch.command", "launch.config", "launch.ranks", "launch.tasks", "launch.gpus"]


def world_of(job: Job, shape: Shape) -> tuple[int | None, str]:
    """The number of ranks, and why it may be another."""
    if job.task_per_rank:
        is_counted = job.nproc_per_node.isdecimal() and (job.spread_by or not {"nodes", "ranks"} & set(job.guessed))
        world = job.world_size or (job.nnodes * shape.ranks if is_counted else None)
        if world == job.nnodes:
            return (world, "each task may start ranks of its own") if job.nnodes > 1 else (None, "")
        is_guess = "nodes" in job.guessed and not (job.world_size and job.spread_by)
        return world, "the number of ranks is a guess" * is_guess
    if job.launcher == "deepspeed" and (job.nnodes > 1 or job.world_size):
        # Its nodes may differ in their slots.
        return None if "nodes" in job.guessed else job.world_size, ""
    is_known = job.described_by != "variables" and not (shape.ranks_guessed or "nodes" in job.guessed or job.min_nodes)
    return job.nnodes * shape.ranks if is_known else None, ""


def product(numbers: Sequence[Number]) -> int:
    return math.prod(number.value for number in numbers)


def times(numbers: Sequence[object]) -> str:
    return " × ".join(map(str, numbers))


def write(number: Number, value: object) -> Advice:
    return Advice(f"Write {number.key}{value} in place of {number.value}.")
