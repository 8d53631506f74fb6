"""The numbers on the launch line and in its config files, against each other and against the job."""

from __future__ import annotations

import math
from collections.abc import Sequence

from preflight.facts.job import Job
from preflight.facts.launch import Number, Sizes
from preflight.facts.node import Environment
from preflight.findings import Finding, fail, ok, skip, unknown, warn
from preflight.findings.check import check
from preflight.findings.fixes import Advice, LaunchFlag
from preflight.job.options import positive
from preflight.job.scheduler import slurm_step
from preflight.predict.shape import Shape
from preflight.text import counted

_FIRST = ["launch.command", "launch.config", "launch.ranks", "launch.tasks", "launch.gpus"]
_DIVISIONS = ("tensor", "pipeline", "context", "replicate", "shard")


def _world(job: Job, shape: Shape) -> tuple[int | None, str]:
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


def _product(numbers: Sequence[Number]) -> int:
    return math.prod(number.value for number in numbers)


def _times(numbers: Sequence[object]) -> str:
    return " × ".join(map(str, numbers))


def _write(number: Number, value: object) -> Advice:
    return Advice(f"Write {number.key}{value} in place of {number.value}.")


@check("launch.config", blame="job", decided_by="line", holds_on_any_host=True)
def config(job: Job) -> Finding:
    """accelerate and deepspeed accept their options and their files, and read them as they were meant.

    That covers accelerate's config file, deepspeed's hostfile and DeepSpeed's JSON. What the launcher only takes
    otherwise than it looks is a warning: 12 processes on 8 machines become 8, and `distributed_type: NO` starts one
    whatever `num_processes` says.

    Why a failure is certain: accelerate raises on each of these (`_validate_launch_command`, `config_args.py`) or hands
    torchrun no processes or the master `None` (`prepare_multi_gpu_env`), and DeepSpeed raises in `launcher/runner.py`
    and `runtime/config.py`. A file that an earlier command may rewrite is not read.
    """
    if not job.mistakes:
        is_read = job.launcher in ("accelerate", "deepspeed")
        return ok(f"{job.launcher} accepts its options") if is_read else skip("no launcher with a config file")
    first = max(job.mistakes, key=lambda mistake: mistake.is_fatal)
    return (fail if first.is_fatal else warn)(first.summary, first.observed, fixes=[Advice(first.fix)]).at(first.at)


@check("launch.slots", blame="job", decided_by="line", holds_on_any_host=True)
def slots(job: Job) -> Finding:
    """mpirun has a slot for each process.

    The slots are those of `--host` or of the hostfile, or else the tasks of the Slurm job.

    Why a failure is certain: real Open MPI stops with `There are not enough slots available`, unless it is told to
    oversubscribe. Where no option shows that this mpirun is Open MPI's, this warns.
    """
    if not (sizes := job.sizes.get("mpirun")):
        return skip("no mpirun line names both its processes and its slots")
    tasks, held = sizes.named("tasks", "slots")
    if tasks.value <= held.value:
        return ok(f"{tasks} fits {counted(held.value, 'slot')}")
    return (
        fail(
            'mpirun will not start: "There are not enough slots available"',
            f"{tasks}, and {counted(held.value, 'slot')} in {held.key}",
            fixes=[_write(tasks, held.value), Advice(f"Raise {held.key} to {tasks.value} slots in all.")],
        )
        .unless(sizes.doubt or (job.prepared_by and f"{job.prepared_by} may let it oversubscribe"))
        .at(tasks.at)
        # Wherever mpirun would put the ranks, it counts their slots here.
        ._replace(stands_alone=job.moved_by == "mpirun")
    )


@check("launch.server", blame="job", after=["gpu.count"], rests_on=["gpus"])
def server(job: Job, shape: Shape) -> Finding:
    """vLLM or SGLang has a GPU for each of its workers.

    A server takes tensor × pipeline × data parallel GPUs, shared evenly among its `--nnodes`. Under SGLang's
    `--enable-dp-attention` the replicas share the tensor-parallel GPUs. A server that uses Ray is not judged, since its
    GPUs may be on any machine.

    Why a failure is certain: vLLM raises where the world is larger than the node's GPUs (`config/parallel.py`), each
    worker of either server takes a device of its own, and SGLang asserts that the nodes divide the workers
    (`check_server_args`). In a job of several nodes that does not pass `--nnodes`, this warns.
    """
    if not (sizes := job.sizes.get("server")):
        return skip("the command starts neither vLLM nor SGLang by itself")
    factors = sizes.named("tensor", "pipeline", "local data" if "local data" in sizes.numbers else "data")
    nodes, workers = sizes.of("nodes"), _product(factors)
    if not factors:
        return skip("the server is given no parallel sizes")
    if sizes.library == "SGLang" and sizes.is_whole and workers % nodes:
        summary = 'SGLang will stop: "tp_size must be divisible by number of nodes"'
        fix = Advice(f"Make the tensor-parallel size a multiple of {nodes}.")
        return fail(summary, f"{_times(factors)}, on {nodes} nodes", fixes=[fix]).unless(sizes.doubt).at(factors[0].at)
    if not shape.gpus:
        return unknown("the GPUs could not be counted") if shape.gpus is None else skip("the job has no GPUs")
    may_use_ray = "nodes" not in sizes.numbers and job.nnodes > 1
    here = -(-workers // (job.nnodes if may_use_ray else nodes))
    if here <= shape.gpus:
        return ok(f"{counted(here, 'worker')} on {counted(shape.gpus, 'GPU')}")
    smaller = factors[0].value * shape.gpus // here
    more = Advice(f"Ask for {here} GPUs" + " on each node." if workers > here else f"Ask for {here} GPUs.")
    return (
        fail(
            f"{sizes.library} needs more GPUs than it has, and will not start",
            f"{_times(factors)} takes {here} GPUs on this node, and {shape.gpus} can be seen",
            fixes=[more, *[_write(factors[0], smaller)] * bool(smaller)],
        )
        .unless(sizes.doubt or (may_use_ray and "Ray may bring further GPUs"))
        .at(factors[0].at)
    )


@check("launch.lightning", blame="job", after=_FIRST)
def lightning(job: Job, shape: Shape, environment: Environment) -> Finding:
    """Lightning's `devices` and `num_nodes` are those that the job has.

    Under Slurm, Lightning starts no processes itself: it wants `--ntasks-per-node` equal to `devices`, and as many
    nodes as `num_nodes`. Under torchrun their product must be the number of ranks. They are read from
    `--trainer.devices` and `trainer.devices=`; a script's own `--devices` only warns.

    Why a failure is certain: Lightning raises on each difference, and on `--ntasks` alone (`environments/slurm.py` and
    `torchelastic.py`). A Slurm job that is named `bash` or `interactive` is left alone, as Lightning leaves it.
    """
    sizes, variables = job.sizes.get("trainer"), environment.variables
    if not sizes or (_product(sizes.named("devices", "nodes")) == 1 and "devices" in sizes.numbers):
        return skip("the command gives Lightning no more than one device")
    if job.launcher == "torchrun":
        world, numbers = _world(job, shape)[0], sizes.named("devices", "nodes")
        if not world or len(numbers) < 2 or _product(numbers) == world:
            return ok("Lightning's devices fit the ranks") if world else skip("the number of ranks is not known")
        wrong, right = (numbers[0], shape.ranks) if numbers[0].value != shape.ranks else (numbers[1], job.nnodes)
        finding = fail(
            "Lightning will refuse the job", f"{_times(numbers)}, with {world} ranks", fixes=[_write(wrong, right)]
        )
        return finding.unless(sizes.doubt).at(wrong.at)
    if job.launcher != "slurm" or not (job.spread_by == "srun" or slurm_step(variables) is not None):
        return skip("Lightning starts its own processes")
    tasks = positive(job.nproc_per_node) or positive(variables.get("SLURM_NTASKS_PER_NODE"))
    is_placed = "nodes" not in job.guessed or "SLURM_JOB_NUM_NODES" in variables
    for name, has, flag in (("devices", tasks, "--ntasks-per-node"), ("nodes", is_placed and job.nnodes, "--nodes")):
        if has and (number := sizes.numbers.get(name)) and number.value != has:
            ask = LaunchFlag(flag, str(number.value), "sbatch")
            # Fewer tasks than devices leave GPUs idle, so there the request is the likelier mistake.
            fixes = (
                [ask, _write(number, has)] if name == "devices" and has < number.value else [_write(number, has), ask]
            )
            finding = fail("Lightning will refuse the job", f"{number}, with Slurm's {flag}={has}", fixes=fixes)
            return finding.unless(sizes.doubt).at(None if fixes[0] is ask and flag in job.written else number.at)
    if tasks and job.task_per_rank and not job.spread_by and "SLURM_NTASKS_PER_NODE" not in variables:
        fix = LaunchFlag("--ntasks-per-node", str(tasks), "sbatch")
        observed = "the job asks for its tasks without --ntasks-per-node"
        return fail("Lightning will refuse the job", observed, fixes=[fix]).unless(sizes.doubt)
    return ok("Lightning's devices and nodes are Slurm's")


@check("launch.parallel", blame="job", after=[*_FIRST, "launch.lightning", "launch.slots"])
def parallel(job: Job, shape: Shape) -> Finding:
    """The model's parallel sizes divide the number of ranks.

    Tensor × pipeline × context parallel size must divide the ranks, and so must the experts' sizes. The
    tensor-parallel size must divide the attention heads. They are read from the arguments of Megatron, NeMo and
    torchtitan.

    Why a failure is certain: Megatron asserts each of these (`training/arguments.py`, `core/parallel_state.py`,
    `transformer_config.py`), and torchtitan's `ParallelDims` that its degrees multiply to the ranks.
    """
    if not (sizes := job.sizes.get("model")):
        return skip("the command names no parallel sizes")
    if sizes.of("heads", 0) % sizes.of("tensor"):
        tensor, heads = sizes.named("tensor", "heads")
        fix = Advice(f"Choose a tensor-parallel size that divides {heads.value}.")
        finding = fail(f"{sizes.library} cannot share out the attention heads", f"{heads}, with {tensor}", fixes=[fix])
        return finding.unless(sizes.doubt).at(tensor.at)
    world, doubt = _world(job, shape)
    if not world:
        return skip("the number of ranks is not known")
    by_experts = (
        "expert",
        "pipeline",
        "expert tensor" if "expert tensor" in sizes.numbers else "tensor" * sizes.is_whole,
    )
    for factors in (sizes.named(*_DIVISIONS), sizes.named(*by_experts)):
        factors = [number for number in factors if number.value > 1]
        if world % (needed := _product(factors)):
            return (
                fail(
                    f"{sizes.library} cannot divide the ranks as it is told to, and will stop",
                    f"{_times(factors)}, with {counted(world, 'rank')}",
                    f"a multiple of {needed} ranks",
                    fixes=[
                        Advice(
                            f"Choose sizes whose product divides {world}, or run {-(-world // needed) * needed} ranks."
                        )
                    ],
                )
                .unless(sizes.doubt or doubt)
                .at(factors[0].at)
            )
    return ok(f"the parallel sizes divide {counted(world, 'rank')}")


@check("launch.batch", blame="job", after=["launch.parallel", *_FIRST])
def batch(job: Job, shape: Shape) -> Finding:
    """The global batch size is what the ranks' batches add up to.

    DeepSpeed wants `train_batch_size` to be `train_micro_batch_size_per_gpu` × `gradient_accumulation_steps` × the
    data-parallel ranks. Transformers fills in each `"auto"` from its own arguments, and refuses a number that differs
    from them. Megatron wants `--global-batch-size` to be a multiple of the micro batch × the data-parallel ranks.

    Why a failure is certain: the assertions are `_batch_assertion` in DeepSpeed's `runtime/config.py`, `fill_match` in
    Transformers and Megatron's `num_microbatches_calculator.py`. A script may split its model over several ranks
    without saying so on the line. Where that would make the numbers agree, this warns.
    """
    model, deepspeed = job.sizes.get("model"), job.sizes.get("deepspeed")
    world, doubt = _world(job, shape)
    if model:
        divided = _product(model.named(*_DIVISIONS))
        world = world // divided if world and model.is_whole and not world % divided else None
    findings = [_differs(deepspeed)] if deepspeed else []
    for sizes in filter(None, (deepspeed, model)):
        replicas = world if model or sizes.is_whole else None
        findings.append(_adds_up(sizes, replicas, doubt, is_told=bool(model) or "given micro" in sizes.numbers))
    found = [finding for finding in findings if finding]
    return min(found, key=lambda finding: finding.status == "pass") if found else skip("no global batch size is named")


def _differs(sizes: Sizes) -> Finding | None:
    for name in ("micro", "steps"):
        pair = sizes.named(name, f"given {name}")
        if len(pair) == 2 and pair[0].value != pair[1].value:
            summary = "Transformers will refuse DeepSpeed's config, which differs from its own arguments"
            finding = fail(summary, f"{pair[0]}, with {pair[1]}", fixes=[_write(pair[0], '"auto"')])
            return finding.unless(sizes.doubt).at(pair[0].at)
    return None


def _adds_up(sizes: Sizes, replicas: int | None, doubt: str, is_told: bool) -> Finding | None:
    """`is_told` where the line shows how the model is split, or that it is not."""
    if not (total := sizes.numbers.get("batch")):
        return None
    factors = [each for name in ("micro", "steps") for each in sizes.named(name, f"given {name}")[:1]]
    each, is_exact = _product(factors), len(factors) == 2 and bool(replicas)
    step = each * (replicas or 1)
    if total.value == step or not (is_exact or total.value % step):
        return ok(f"the batch of {total.value} adds up") if replicas else None
    may_be_split = not (is_told or total.value % each) and not (len(factors) == 2 and step % total.value)
    shares = [*factors, *[counted(replicas or 0, "data-parallel rank")] * bool(replicas)]
    return (
        fail(
            f"the batch sizes do not add up, and {sizes.library} will stop",
            f"{total}, with {_times(shares)}",
            str(step) if is_exact else f"a multiple of {step}",
            fixes=[_write(total, step if is_exact else -(-total.value // step) * step)],
        )
        .unless(sizes.doubt or doubt or (may_be_split and "the script may split its model over several ranks"))
        .at(total.at)
    )
