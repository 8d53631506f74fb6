"""What accelerate refuses or misreads: commands/launch.py, config/config_args.py and utils/launch.py."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from preflight.facts.launch import Mistake
from preflight.facts.location import location_of
from preflight.job.config_file import ConfigFile
from preflight.job.values import number, positive
from preflight.text.spelling import nearest

_REFUSES = "accelerate will refuse its options"
REFUSES_FILE = "accelerate will refuse its config file"
NO_MASTER = "the machines will not find each other"
KEYS = """
    compute_environment distributed_type mixed_precision use_cpu debug num_processes machine_rank num_machines gpu_ids
    main_process_ip main_process_port rdzv_backend same_network main_training_function enable_cpu_affinity fp8_config
    deepspeed_config fsdp_config parallelism_config megatron_lm_config mpirun_config downcast_bf16 tpu_name tpu_zone
    tpu_use_cluster tpu_use_sudo command_file commands tpu_vm tpu_env dynamo_config fp16 dynamo_backend ipex_config
    tp_config
""".split()
_THROUGH_TORCHRUN = ("MULTI_GPU", "FSDP", "MEGATRON_LM")
_TYPES = (*_THROUGH_TORCHRUN, "DEEPSPEED", "MULTI_CPU")


def is_config(file: ConfigFile) -> bool:
    """Other tools keep some of these keys among many of their own."""
    own = set(file.keys) & set(KEYS)
    return bool(own & {"distributed_type", "compute_environment", "num_machines"}) and 2 * len(own) > len(file.keys)


def of_the_file(file: ConfigFile) -> Iterator[Mistake]:
    """Releases add keys and kinds of hardware, so only a slip of the pen is held against the file."""
    slips = {key: right for key in file.keys[:100] if key not in KEYS and (right := nearest(key[:40], KEYS))}
    for key, right in slips.items():
        yield Mistake(REFUSES_FILE, f"{key} is no key", f"Write {right} for {key}.", file.place_of(key), True, True)
    kind = file.get("distributed_type")
    if "distributed_type" not in (*file.keys, *slips.values()):
        fix = "Add a line such as distributed_type: MULTI_GPU"
        yield Mistake(REFUSES_FILE, "it has no distributed_type", fix, file.at(1), is_of_the_file=True)
    elif kind and kind not in _TYPES and (right := _type_meant(kind)):
        observed = f"{kind} is no distributed_type"
        yield Mistake(REFUSES_FILE, observed, kind.location.key + right, kind.location, is_of_the_file=True)


def _type_meant(written: str) -> str | None:
    bare = written.upper().replace("-", "").replace("_", "")
    return next((each for each in _TYPES if each.replace("_", "") == bare), None)


def of_the_options(options: Mapping[str, str], written: Mapping[str, str], mode: str) -> Iterator[Mistake]:
    """`options` are those of the line over those of the file; `written` are the line's alone."""
    modes = [flag for flag in ("multi-gpu", "cpu", "tpu", "use-deepspeed", "use-fsdp") if flag in written]
    nodes, processes = positive(options["num-machines"]), number(options["num-processes"])
    at = location_of(options["num-processes"])
    count = f"num_processes is {processes}"
    if len(modes) > 1:
        flags = " and ".join(f"--{flag.replace('-', '_')}" for flag in modes)
        yield Mistake(_REFUSES, f"{flags} exclude each other", "Keep one of them.", location_of(written[modes[0]]))
    elif "multi-gpu" in written and "num-processes" in written and processes is not None and processes < 2:
        yield Mistake(_REFUSES, f"--multi_gpu needs two processes, and {count}", "Leave out --multi_gpu.", at)
    elif mode == "NO" and processes and processes > 1:
        fix = "Pass --multi_gpu, or write distributed_type: MULTI_GPU in the config file."
        where = location_of(options["distributed-type"])
        yield Mistake(
            "accelerate will start only one process", f"{count}, but distributed_type is NO", fix, where, False
        )
    if not nodes or nodes == 1 or mode not in ("", *_THROUGH_TORCHRUN, "DEEPSPEED"):
        return
    if processes and processes % nodes:
        yield Mistake(
            f"accelerate will round down to {processes // nodes} on each machine",
            f"{count}, which {nodes} machines cannot share evenly",
            f"num_processes counts the GPUs of all machines: for {processes} on each, write {processes * nodes}.",
            at,
            processes < nodes and mode in _THROUGH_TORCHRUN,
        )
    is_over_ssh = mode == "DEEPSPEED" and options["deepspeed-multinode-launcher"] != "standard"
    if not (options["main-process-ip"] or is_over_ssh):
        yield Mistake(
            NO_MASTER,
            f"num_machines is {nodes}, and no main_process_ip is given",
            "Pass the first node's address as --main_process_ip.",
            location_of(written.get("main-process-ip", options["num-machines"])),
            bool(mode),
        )
