"""The faults that the NVIDIA driver has written to the kernel's log."""

from __future__ import annotations

from preflight.facts import Fact, known
from preflight.facts.gpu import KernelLog, Nvml, Pci, Xid
from preflight.facts.job import Job
from preflight.finding import Finding, check, fail, ok
from preflight.fixes import Advice
from preflight.predict.gpus import JobGpus

from ._shared import REBOOT, REPLACE_GPU, joined

_XID_REMEDIES = {
    **dict.fromkeys((46, 48, 62, 64, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158), "reset"),
    54: "replacement",
    79: "reboot",
}
# Checkers disagree on whether it is the GPU's fault or the program's.
_DISPUTED_XID = 109
_RECENT_SECONDS, _STALE_SECONDS = 2 * 3600, 24 * 3600


def _remedy(xid: Xid) -> str:
    return _XID_REMEDIES.get(xid.code, xid.asks_for)


@check("gpu.xid", blame="node", after=["gpu.recovery", "gpu.ecc"])
def xid(kernel_log: KernelLog, job: Job, job_gpus: Fact[JobGpus], nvml: Fact[Nvml], pci: Fact[Pci]) -> Finding:
    """The kernel log has no recent hardware Xid.

    Xids that a program causes (13, 31, 43 and the like) are ignored. A hardware one (48, 64, 74, 79, 95, 119,
    120 and the like) fails if it is under two hours old, and warns for a day, since the log outlives a reset.
    144 to 150 count where they say `Fatal`, and 154 where it asks for a reset or reboot.
    One on a GPU that the job does not use warns. Loading the driver again clears them all. Reading the log
    usually needs root.
    """
    hardware = [each for each in kernel_log.xids if _remedy(each) and (each.age or 0) < _STALE_SECONDS]
    if not hardware:
        ignored = sum(each.times for each in kernel_log.xids)
        return ok("no recent hardware Xid" + (f"; {ignored} others are harmless to this job" if ignored else ""))
    everyone = {device.address for fact in (known(nvml), known(pci)) for device in getattr(fact, "gpus", ())}
    others = everyone - {gpu.address for gpu in job_gpus.taken} if isinstance(job_gpus, JobGpus) else set()

    def is_binding(each: Xid) -> bool:
        return (each.age or 0) < _RECENT_SECONDS and each.code != _DISPUTED_XID and f"{each.address}.0" not in others

    hardware.sort(key=lambda each: (not is_binding(each), _remedy(each) == "reset"))
    first = hardware[0]
    line = f"nvidia-smi --gpu-reset -i {first.address}.0"
    reset = Advice(f"Reset it, then launch with --skip gpu.xid. As root, with the GPU idle: {line}", "reset")
    return fail(
        "a GPU has logged a hardware fault",
        joined(
            f"Xid {each.code} on {each.address}" + ("" if each.age is None else f", {each.age / 60:.0f} min ago")
            for each in hardware
        ),
        fixes=[{"reset": reset, "reboot": REBOOT}.get(_remedy(first), REPLACE_GPU)],
    ).unless(not is_binding(first) or ((job.backend == "gloo" or job.gpus == 0) and "the job may not use GPUs"))
