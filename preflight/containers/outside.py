"""What only the config can tell: the cause behind a finding, a fix that this container can take, and remarks."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.containers.config import ENGINES, SHM, Container
from preflight.containers.projection.devices import unknown_gpus
from preflight.containers.projection.job import without_preflight
from preflight.facts import known
from preflight.facts.job import Job
from preflight.facts.snapshot import Snapshot
from preflight.findings.fixes import Advice, Fix, PassGpus, RaiseLimit, SetVariable, UnsetVariable, revised
from preflight.findings.results import Report, Result
from preflight.system.launch import is_for_debugging
from preflight.text import counted, listed, quote

_OF_THE_FABRIC = ("rdma.devices", "limits.memlock")


def restated(results: list[Result], config: Container, job: Job, ranks: int, host: Snapshot) -> list[Result]:
    lacks_gpus = any(each.id == "gpu.count" and each.status == "warn" for each in results) and not config.gpus

    def restate(result: Result) -> Result:
        if result.id == "launch.command" and config.refused:
            summary, fix = "the engine will refuse its options", Advice("Leave out --shm-size.")
            return Result(result.id, "fail", "container", result.nodes, summary, config.refused, fixes=(fix,))
        if result.id == "launch.command" and config.misplaced and not result.is_problem:
            summary, fix = f"{config.runtime} will not see all of its options", Advice("Move them ahead of the image.")
            observed = f"after the image: {config.misplaced}"
            return Result(result.id, "warn", "container", result.nodes, summary, observed, fixes=(fix,))
        if not result.is_problem:
            return result
        if result.id in _OF_THE_FABRIC and lacks_gpus and job.backend != "nccl":
            return Result(result.id, "skip", result.blame, (), "gpu.count comes first")
        if result.id == "net.container" and job.master_addr in config.neighbours:
            return Result(result.id, "skip", result.blame, (), "the job's nodes are services on one network")
        if result.id == "gpu.count":
            return _about_gpus(result, config, job, host)
        if result.id == "shm.writable" and (cause := _unwritable_shm(config)):
            return result._replace(fixes=(Advice(cause),))
        fixes = result.fixes
        if result.id == "launch.gpus" and config.gpus and len(getattr(host.nvml, "gpus", ())) >= ranks:
            fixes = (*fixes[:1], PassGpus(ranks), *fixes[1:])
        return result._replace(fixes=revised(fixes, lambda fix: _effective(fix, config, host)))

    return [restate(result) for result in results]


def _about_gpus(result: Result, config: Container, job: Job, host: Snapshot) -> Result:
    """Where the container has asked for them, asking again mends nothing."""
    gpus = getattr(host.nvml, "gpus", ())
    if not (config.gpus and config.gpus.required):
        return result
    if gpus and (strangers := unknown_gpus(config.gpus, gpus)):
        return result._replace(
            summary="the container will not start, since it names a GPU that the host lacks",
            observed=f"{listed(strangers)} is not among the host's {counted(len(gpus), 'GPU')}",
            expected=f"an index from 0 to {len(gpus) - 1}, or a UUID",
            fixes=(Advice("Name GPUs that `nvidia-smi -L` lists on this host."),),
        )
    if len(gpus) >= (job.gpus or 1):
        return result
    fixes = tuple(fix for fix in result.fixes if not isinstance(fix, PassGpus))
    return result._replace(blame="job" if gpus else "node", fixes=fixes)


def _unwritable_shm(config: Container) -> str:
    if config.shm_mount:
        return f"Mount {SHM} for writing, not read-only." * config.shm_mount.read_only
    return "Leave out the IPC mode `none`, which gives the container no /dev/shm." * (config.ipc == "none")


def _effective(fix: Fix, config: Container, host: Snapshot) -> Fix:
    """The fix, or what to do where the rest of the config would undo it."""
    limits = known(host.limits)
    if isinstance(fix, (SetVariable, UnsetVariable)):
        return _where_it_is_set(fix, config)
    if config.runtime not in ENGINES:
        return fix
    if isinstance(fix, RaiseLimit) and config.rootless and limits:
        return _without_root(fix, getattr(limits, fix.resource).hard)
    return fix


def _where_it_is_set(fix: SetVariable | UnsetVariable, config: Container) -> Fix:
    if (
        fix.name == "NVIDIA_DRIVER_CAPABILITIES"
        and config.subject.name
        and config.gpus
        and config.gpus.names_capabilities
    ):
        return Advice("Add `compute` to the `capabilities` of the request for GPUs.")
    if fix.name not in config.passed_variables:
        return fix
    change = f"write {fix.name}={quote(fix.value)}" if isinstance(fix, SetVariable) else f"leave out {fix.name}"
    return Advice(f"After the launcher's `mpirun -x`, {change}")


def _without_root(fix: RaiseLimit, hard: int | None) -> Fix:
    if fix._replace(hard=hard).is_within_hard_limit:
        return fix
    line = f"* - {fix.resource} {'unlimited' if fix.resource in ('memlock', 'stack') else fix.value}"
    return Advice(
        f"A rootless engine cannot raise a hard limit. As root, add `{line}` to /etc/security/limits.conf;"
        " then log in again."
    )


def remarks(config: Container, job: Job, report: Report) -> Iterator[str]:
    yield from config.notes
    if config.unread:
        yield f"{config.unread}, so what the container lacks is shown as unknown; -v lists it"
    if any(each.id == "net.reach" and each.status == "unknown" for each in report.results):
        yield "--reach is only tried from inside the container, as --live does"
    if any("\xa0" in word for word in config.command):
        yield "the command holds a no-break space, which does not part its words; type it again"
    if config.has_every_device and config.gpus and 0 < config.gpus.asked < (report.plan["nproc_per_node"] or 0):
        asked = counted(config.gpus.asked, "GPU")
        yield f"the container asks for {asked}; as it is privileged, its ranks will take the host's others too"
    is_shape_unsaid = job.nnodes == 1 and job.described_by == "variables" and report.plan["backend"] == "nccl"
    if is_shape_unsaid and any(each.fact == "rdma.usable_ports" and each.matters for each in report.differences):
        yield "judged as one node; a job across nodes would lack the host's RDMA devices, as --nnodes 2 shows"
    is_job = not (config.command and is_for_debugging(config.command))
    if config.entrypoint_note and is_job and without_preflight(config.command) == config.command:
        yield config.entrypoint_note
