"""What srun's options mean for a container, and those that Pyxis adds to it."""

from __future__ import annotations

import re

from preflight.containers.config import SHARING_RUNTIMES, Container, Gpus, Mount
from preflight.containers.readers import units
from preflight.containers.readers.apptainer import same_path_mount
from preflight.syntax.options import Options
from preflight.text import MIB

_BYPASS = (
    "Pyxis skips the image's entrypoint; to check at the start, add --container-entrypoint,"
    " or put `preflight run --` ahead of the command"
)


def read_options(options: Options, variables: dict[str, str]) -> Container:
    written = ",".join(options.values("container-mounts")).split(",")
    config = Container(
        "enroot",
        variables=variables,
        mounts=(Mount("/dev", "/dev"), *(same_path_mount(entry) for entry in written if entry)),
        allows_rdma=True,
        gpus=None if variables.get("NVIDIA_VISIBLE_DEVICES") in ("none", "void") else Gpus(required=False),
        network="host",
        rootless=True,
        seccomp="unconfined",
        doubts={"driver libraries": "the image's own NVIDIA_* variables come first"},
    )
    unshared = options.text("container-unshare").split(",")
    if "net" in unshared:
        config = config._replace(network="unknown")
    if "ipc" in unshared:
        config = config.doubting("shm", "--container-unshare=ipc may give the container a /dev/shm of its own")
    if not options.every("container-entrypoint"):
        config = config._replace(entrypoint_note=_BYPASS)
    return config


def with_allocation(config: Container, options: Options, per_node: int | None) -> Container:
    """What the step's resources mean for a container that has `per_node` tasks beside it, if that is known."""
    nodes, tasks = config.nodes, options.read("ntasks", units.natural)
    # srun refuses what is no number.
    options.read("nodes", lambda text: units.natural(re.split("[-,:]", text)[0]))
    options.read("ntasks-per-node", units.natural)
    # A daemon's container is not bound to the GPUs of its caller's step.
    if config.gpus and config.runtime in SHARING_RUNTIMES and (number := _gpus_per_node(options, nodes, per_node or 1)):
        config = config._replace(gpus=config.gpus._replace(number=number, required=True))
    if config.runtime in SHARING_RUNTIMES:
        cpus = options.read("cpus-per-task", units.natural)
        config = config._replace(
            memory=config.memory or options.read("mem", _megabytes) or None,
            cpuset=config.cpuset or (cpus and cpus * (per_node or 1)),
        ).doubting("memlock", "Slurm's settings decide whether the caller's limit is passed on")
    if not (nodes and per_node):
        return config
    step = {"ID": 0, "NUM_TASKS": tasks or nodes * per_node, "TASKS_PER_NODE": per_node}
    return config._replace(variables=config.variables | {f"SLURM_STEP_{name}": str(step[name]) for name in step})


def _megabytes(text: str) -> int:
    return int(text) * MIB if text.isdecimal() else units.engine_size(text)


def _gpus_per_node(options: Options, nodes: int | None, tasks: int) -> int:
    def count(text: str) -> int:
        return units.natural(text.split(",")[0].rpartition(":")[2])

    generic = re.search(r"(?:^|,)gpu(?::[^:,]*[^0-9:,][^:,]*)?(?::([0-9]{1,6}))?(?:,|$)", options.text("gres"))
    return (
        options.read("gpus-per-node", count)
        or (int(generic[1] or 1) if generic else 0)
        or (options.read("gpus-per-task", count) or 0) * tasks
        or ((options.read("gpus", count) or 0) // nodes if nodes else 0)
    )
