"""`accelerate launch`, as its _validate_launch_command reads the options and then the config file."""

from __future__ import annotations

import os.path

from preflight.facts.job import Job
from preflight.facts.launch import Mistake
from preflight.facts.location import locations
from preflight.job import deepspeed, deepspeed_config, tables, torchrun
from preflight.job.accelerate_mistakes import REFUSES_FILE, of_the_file, of_the_options
from preflight.job.command import Command, Files, launcher_options
from preflight.job.config_file import ConfigFile, place_of_error
from preflight.job.sizes import Arguments
from preflight.job.values import number, positive
from preflight.syntax.words import UNKNOWN
from preflight.text.errors import InputError

# What the file may say, and what accelerate takes where it does not. Its rdzv_backend and same_network are never
# used, since those options have defaults of their own.
_DEFAULTS = {
    "num-machines": "1",
    "machine-rank": "0",
    "num-processes": "",
    "main-process-ip": "",
    "main-process-port": str(torchrun.STATIC_PORT),
    "gpu-ids": "all",
    "deepspeed-multinode-launcher": "pdsh",
    "mpirun-hostfile": "",
    "deepspeed-config-file": "",
    "distributed-type": "",
    "compute-environment": "LOCAL_MACHINE",
}
_FIELDS = {
    "nnodes": "num-machines",
    "nproc_per_node": "num-processes",
    "node_rank": "machine-rank",
    "master_addr": "main-process-ip",
    "master_port": "main-process-port",
}
_MODES = {
    "cpu": "MULTI_CPU",
    "use-deepspeed": "DEEPSPEED",
    "use-fsdp": "FSDP",
    "use-megatron-lm": "MEGATRON_LM",
    "multi-gpu": "MULTI_GPU",
    "tpu": "XLA",
}


def read(command: Command, files: Files) -> Job:
    written, is_whole, script = launcher_options(command, tables.ACCELERATE)
    mistakes: list[Mistake] = []
    saved = _config(command, written, files, mistakes) if is_whole else None
    options = {**(dict.fromkeys(_DEFAULTS, UNKNOWN) if saved is None else {**_DEFAULTS, **saved}), **written}
    mode = next((mode for flag, mode in _MODES.items() if flag in written), options["distributed-type"])
    nodes, processes = positive(options["num-machines"]), positive(options["num-processes"])
    if nodes == 1 and command.variables.get("PET_NNODES", "1") != "1":
        # On one machine accelerate leaves torchrun's own variables in force.
        nodes = None
    if is_whole and options["compute-environment"] != "AMAZON_SAGEMAKER":
        mistakes += of_the_options(options, written, mode)
    if UNKNOWN in options["gpu-ids"]:
        command.variables.pop("CUDA_VISIBLE_DEVICES", None)
    elif options["gpu-ids"] != "all":
        command.variables["CUDA_VISIBLE_DEVICES"] = options["gpu-ids"]

    # Outside its distributed modes, accelerate starts one process whatever --num_processes says.
    is_single = mode in ("NO", "MULTI_CPU")
    ranks = 1 if is_single else processes and nodes and max(1, processes // nodes)
    job = Job("accelerate", nodes or 1, str(ranks or "auto"), entry_script=script, needs_two_gpus=not mode)
    job = _with_master(job, options, nodes, is_single)
    is_over_ssh = mode == "DEEPSPEED" and options["deepspeed-multinode-launcher"] not in ("standard", "nossh")
    if job.nnodes > 1 and is_over_ssh and UNKNOWN not in options["deepspeed-multinode-launcher"]:
        job = job._replace(spread_by="deepspeed", prepared_by="deepspeed's ssh", node_rank=None)
        job = job._replace(start=deepspeed.started_with(options["deepspeed-multinode-launcher"]))
    elif is_single and options["mpirun-hostfile"] not in ("", UNKNOWN):
        job = job._replace(spread_by="mpirun", moved_by="mpirun")
    job = job._replace(
        mistakes=tuple(mistakes), written=locations(**{field: options[name] for field, name in _FIELDS.items()})
    )
    job = job._replace(start=job.start._replace(adds_folder=mode in ("DEEPSPEED", UNKNOWN)))
    if mode == "DEEPSPEED" and options["deepspeed-config-file"] not in ("", UNKNOWN):
        job = deepspeed_config.added(
            job, command, Arguments(command.arguments), files, options["deepspeed-config-file"]
        )
    is_guess = {
        # The processes start without a GPU too, so only the script can insist on one.
        "gpus": mode == "MULTI_GPU",
        # Alone, accelerate moves to a free port when its own is taken.
        "master": job.nnodes == 1 or not job.master or job.spread_by or UNKNOWN in options.get("rdzv-backend", ""),
        "nodes": not nodes,
        "ranks": not ranks or mode not in ("", "NO", "MULTI_GPU", "FSDP", "DEEPSPEED", "MEGATRON_LM"),
    }
    return job._replace(
        guessed=tuple(name for name, is_so in is_guess.items() if is_so),
        backend="gloo" if mode == "MULTI_CPU" else "auto",
        gpus=1 if mode == "MULTI_GPU" else None,
        moved_by="SageMaker" if options["compute-environment"] == "AMAZON_SAGEMAKER" else job.moved_by,
    )


def _with_master(job: Job, options: dict[str, str], nodes: int | None, is_single: bool) -> Job:
    port = positive(options["main-process-port"])
    port = port if port and port < 65536 else None
    if nodes == 1:
        # --machine_rank and --main_process_ip count only on several machines.
        port = None if job.nproc_per_node == "1" else port
        return job._replace(rendezvous="static", node_rank=0, master_addr="127.0.0.1", master_port=port)
    address = torchrun.host(options["main-process-ip"])
    if is_single:
        # The process gets MASTER_ADDR and MASTER_PORT, and its rank from whatever started it.
        return job._replace(rendezvous="env", master_addr=address, master_port=port, task_per_rank=True)
    job = job._replace(node_rank=number(options["machine-rank"]))
    backend = options.get("rdzv-backend", "static")
    if not (address and port) or (backend != "static" and "same-network" in options):
        return job._replace(node_rank=job.node_rank if backend == "static" else None)
    passed = {"rdzv-backend": backend, "rdzv-endpoint": f"{address}:{port}", "node-rank": options["machine-rank"]}
    passed["rdzv-conf"] = options.get("rdzv-conf", "")
    return torchrun.with_rendezvous(job._replace(node_rank=None), passed)._replace(refused=())


def _config(command: Command, written: dict[str, str], files: Files, mistakes: list[Mistake]) -> dict[str, str] | None:
    """The file's settings under the options' names; none if no file counts; None if it cannot be known."""
    path, variables = written.get("config-file"), command.variables
    if path is None and "cpu" in written:
        return {}
    cache = os.path.join(variables.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    default = os.path.join(variables.get("HF_HOME", cache), "accelerate/default_config.yaml")
    text = command.read(default if path is None else path, files)
    if text is False and path is None:
        # What runs first may set HF_HOME, which matters only if the line leaves something to the file.
        return None if command.prepared_by and "num-machines" not in written and "machine-rank" in written else {}
    if not isinstance(text, str):
        return None
    try:
        file = ConfigFile(text, command.locate(path or default))
    except InputError as error:
        at = place_of_error(error, text, command.locate(path or default))
        mistakes.append(Mistake(REFUSES_FILE, f"{at} cannot be parsed", "Correct that line.", at, is_of_the_file=True))
        return None
    mistakes += of_the_file(file)
    if mistakes:
        return None
    found: dict[str, str] = {}
    for section in ((), ("deepspeed_config",), ("mpirun_config",)):
        found |= {
            name: entry for name in _DEFAULTS if (entry := file.get(*section, name.replace("-", "_"))) is not None
        }
    return {"num-machines": UNKNOWN} | found if "num_machines" in file.keys else found
