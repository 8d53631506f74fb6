"""The job that a container will run: from its command, then from what its workload or srun says."""

from __future__ import annotations

import os.path
import re
from collections.abc import Mapping, Sequence

from preflight.containers.config import Container
from preflight.facts.job import Job
from preflight.job import read_job
from preflight.job.values import positive
from preflight.job.wrappers import unwrap
from preflight.predict.rendezvous import names_loopback


def without_preflight(command: Sequence[str]) -> Sequence[str]:
    """The command that `preflight run --` will become."""
    for at, word in enumerate(command[:-1]):
        if os.path.basename(word).startswith("preflight") and command[at + 1] == "run":
            return command[command.index("--", at) + 1 :] if "--" in command[at:] else command[at + 2 :]
    return command


def _nodes_named(command: Sequence[str], variables: Mapping[str, str]) -> int | None:
    """vLLM and SGLang spell it as torchrun does, and launch scripts commonly hand NNODES on to torchrun."""
    found = re.search(r"(?<!\S)--nnodes[= ]([0-9]+)", " ".join(command))
    return positive(found[1] if found else variables.get("NNODES"))


def read_own_job(config: Container) -> tuple[Job, dict[str, str]]:
    """The job as the container's command describes it, and its ranks' variables."""
    command, variables = without_preflight(config.command), {**config.variables, **config.launcher_variables}
    if not unwrap(command, variables).launcher:
        variables = config.variables
    # A launcher's own files cannot be looked for in the image, so they may be there.
    return read_job(command, variables, lambda _: True)


def read_container_job(config: Container) -> tuple[Job, dict[str, str]]:
    """The job with what the workload says of it, and its ranks' variables."""
    command = without_preflight(config.command)
    launch = unwrap(command, config.variables)
    job, variables = read_own_job(config)
    guessed = set(job.guessed)
    if not launch.launcher and (config.nodes or 1) == 1 and (named := _nodes_named(command, variables)):
        config = config._replace(nodes=named, guessed=(*config.guessed, "nodes"))
    if "server" in job.sizes and "nodes" not in job.sizes["server"].numbers and "nodes" in config.guessed:
        # Each replica is a server of its own.
        config = config._replace(nodes=1)
    names_nodes = "PET_NNODES" in variables or any(word.startswith("--nnodes") for word in launch.arguments)
    is_settled = (job.nnodes > 1 or names_nodes or job.rendezvous == "standalone") and "nodes" not in guessed
    if config.nodes and config.nodes > 1 and not is_settled:
        # A launcher that is not told of the other replicas may well run alone in each.
        is_doubtful = "nodes" in config.guessed or bool(launch.launcher and "nodes" not in guessed)
        guessed = guessed | {"nodes"} if is_doubtful else guessed - {"nodes"}
        # Of one node, accelerate and deepspeed take the master to be this machine.
        is_own_master = job.rendezvous == "default" or (job.launcher in ("accelerate", "deepspeed") and job.nnodes == 1)
        # A launch under a condition may be the first pod's alone.
        is_own_master = is_own_master or (launch.is_conditional and names_loopback(job))
        job = job._replace(nnodes=config.nodes, min_nodes=None)
        if is_own_master:
            job = job._replace(rendezvous="", master_addr=None, master_port=None, node_rank=None)
    is_guess = "ranks" in config.guessed
    if not launch.launcher and config.tasks_per_node and (config.tasks_per_node > 1 or is_guess):
        job = job._replace(nproc_per_node=str(config.tasks_per_node), task_per_rank=True)
        guessed = guessed | {"ranks"} if is_guess else guessed - {"ranks"}
    if config.gpus and config.gpus.required:
        job = job._replace(gpus=config.gpus.asked or 1)
        guessed.discard("gpus")
        if config.has_every_device and config.gpus.asked and not launch.launcher and job.nproc_per_node == "auto":
            # It sees more GPUs, but will hardly use them.
            job = job._replace(nproc_per_node=str(config.gpus.asked))
            guessed.add("ranks")
    if "gpus" in config.guessed and job.nproc_per_node in ("auto", "gpu"):
        guessed.add("ranks")
    return job._replace(guessed=tuple(sorted(guessed)), prepared_by=job.prepared_by or config.prepared_by), variables
