"""The node's hardware against what the site expects, what a good node has, and what this one had before."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from preflight.facts import Fact, Failed, known
from preflight.facts.gpu import Nvml, Pci
from preflight.facts.node import Machine
from preflight.facts.rdma import Rdma
from preflight.facts.site import HardwareError, HardwareLog, History, Policy
from preflight.facts.snapshot import Snapshot
from preflight.findings import Finding, check, fail, ok, skip, unknown, warn
from preflight.findings.fixes import Advice
from preflight.predict import inventory
from preflight.predict.cuda_versions import numbers
from preflight.predict.inventory import GpuInventory
from preflight.predict.port_roles import are_spare
from preflight.text import counted, listed, size

from .._shared import REBOOT, joined

_REPAIR = Advice("Reboot the node; if that does not bring it back, have it repaired.", "reboot")
_CHECK_LINK = Advice("Reseat or replace the port's cable and transceiver.", "replacement")
# The firmware and the kernel keep a few percent.
_MEMORY_SHARE = 0.95
_RECENT_SECONDS = 2 * 3600


@check("gpu.expected", blame="node", after=["gpu.driver", "gpu.lost"])
def expected_gpus(policy: Policy, gpu_inventory: GpuInventory) -> Finding:
    """The node has the GPUs and the driver that the site expects.

    Under `[expect]`: at least `gpus` of them, with `gpu_model` in their name, and a driver from `min_driver` to
    `max_driver`. `max_driver = "570"` admits every 570 release. A model's number is whole: `A10` is no A100.

    Why a failure is certain: it is the site's own policy. Where only a share of the node's GPUs can be seen, the
    result is `unknown`.
    """
    expect, (count, models, driver) = policy.expect, gpu_inventory
    if expect.gpus is None and not (expect.gpu_model or expect.min_driver or expect.max_driver):
        return skip("the policy expects nothing of the GPUs")
    if count < (expect.gpus or 0):
        return fail("the node lacks GPUs", f"{count} of {expect.gpus} GPUs", fixes=[_REPAIR])
    named = re.escape(expect.gpu_model or "") + "(?![0-9])"
    if others := [model for model in models if not re.search(named, model, re.IGNORECASE)]:
        fix = Advice("Move the node to the right host list, or change the GPU.", "replacement")
        return fail("the node has another GPU model", listed(others), expect.gpu_model or "", fixes=[fix])
    version, least, most = map(numbers, (driver, expect.min_driver, expect.max_driver))
    if version and (version < least or version[: len(most)] > most):
        wanted = f"{expect.min_driver or 'any'} to {expect.max_driver or 'any'}"
        fix = Advice("Install the site's driver, and reboot.", "reboot")
        return fail("the driver is outside the site's range", f"driver {driver}", wanted, fixes=[fix])
    if (not version and (least or most)) or (not models and expect.gpu_model):
        return unknown("no GPU tells its model or driver here")
    return ok(f"{counted(count, 'GPU')}, as expected")


@check("rdma.expected", blame="node")
def expected_ports(policy: Policy, rdma: Rdma | None) -> Finding:
    """The node has the RDMA ports that the site expects.

    Under `[expect]`: at least `ports` active ones of `min_rate` Gb/s or more. Slower ones beside them are fine.

    Why a failure is certain: it is the site's own policy, against the kernel's list of ports.
    """
    expect, active = policy.expect, inventory.active_ports(rdma)
    if expect.ports is None and expect.min_rate is None:
        return skip("the policy expects nothing of the ports")
    wanted = max(1, len(active)) if expect.ports is None else expect.ports
    slow = {port: rate for port, rate in active.items() if rate < (expect.min_rate or 0)}
    if len(active) - len(slow) >= wanted:
        return ok(f"{counted(len(active) - len(slow), 'port')}, as expected")
    rate = f" at {expect.min_rate:g} Gb/s" if expect.min_rate else ""
    details = "".join(f"; {port} at {rate:g}" for port, rate in list(slow.items())[:4])
    return fail(
        "the node lacks RDMA ports",
        f"{len(active) - len(slow)} of {wanted} ports active{rate}{details}",
        fixes=[_CHECK_LINK if rdma else _REPAIR],
    )


@check("node.expected", blame="node")
def expected_node(policy: Policy, machine: Machine) -> Finding:
    """The node has the processors and the memory that the site expects.

    Under `[expect]`: at least `cpus` logical processors online, and 95% of `memory`.

    Why a failure is certain: it is the site's own policy, against the kernel's count.
    """
    if policy.expect.cpus is None and policy.expect.memory is None:
        return skip("the policy expects nothing of processors or memory")
    if lacks := list(_lacks(machine, policy.expect.cpus or 0, policy.expect.memory or 0)):
        return fail("the node lacks processors or memory", joined(lacks), fixes=[_REPAIR])
    return ok(f"{machine.cpus} processors and {size(machine.memory)}, as expected")


def _lacks(machine: Machine, cpus: int, memory: int) -> Iterator[str]:
    if machine.cpus < cpus:
        yield f"{machine.cpus} of {cpus} processors"
    if machine.memory < _MEMORY_SHARE * memory:
        yield f"{size(machine.memory)} of {size(memory)} of memory"


@check("node.baseline", blame="node", after=["gpu.driver", "gpu.lost", "gpu.expected", "rdma.expected"])
def like_baseline(baseline: Snapshot, machine: Machine, gpu_inventory: GpuInventory, rdma: Rdma | None) -> Finding:
    """With `--baseline FILE`: the node has all the hardware of the good node in that snapshot.

    Fails on fewer GPUs, processors or memory, on another GPU model, and on fewer or slower active ports. Another
    driver or kernel warns. Names may differ.

    Why a failure is certain: the site has named that node as the standard, and both are counted in the same way.
    """
    good, good_gpus = known(baseline.machine), inventory.gpu_inventory(baseline.nvml, baseline.pci, baseline.runtime)
    if good is None or not isinstance(good_gpus, GpuInventory) or isinstance(baseline.rdma, Failed):
        return unknown("the baseline does not record all its hardware")
    lacks = list(_lacks(machine, good.cpus, good.memory))
    if gpu_inventory.number < good_gpus.number:
        lacks.append(f"{gpu_inventory.number} of {good_gpus.number} GPUs")
    elif gpu_inventory.models and good_gpus.models and gpu_inventory.models != good_gpus.models:
        lacks.append(f"{listed(gpu_inventory.models)}, not {listed(good_gpus.models)}")
    ours, theirs = (list(inventory.active_ports(each).values()) for each in (rdma, known(baseline.rdma)))
    for rate in Counter(theirs):
        have, want = (sum(each >= rate for each in rates) for rates in (ours, theirs))
        lacks += [f"{have} of {want} ports at {rate:g} Gb/s"] * (have < want)
    if lacks:
        return fail(f"the node has less than {good.hostname}", joined(lacks), fixes=[_REPAIR])
    pairs = (("driver", gpu_inventory.driver, good_gpus.driver), ("kernel", machine.kernel, good.kernel))
    if others := [f"{name} {own}, not {wanted}" for name, own, wanted in pairs if own and wanted and own != wanted]:
        fix = Advice("Bring the node up to the site's image, or take a new baseline.", "reboot")
        return warn(f"the node's software differs from {good.hostname}'s", joined(others), fixes=[fix])
    return ok(f"as {good.hostname}")


@check("node.lost", blame="node", after=["gpu.driver", "gpu.lost", "gpu.expected", "rdma.expected", "node.baseline"])
def lost(history: History, gpu_inventory: GpuInventory, rdma: Rdma | None, nvml: Fact[Nvml], pci: Fact[Pci]) -> Finding:
    """Under the Slurm commands: the node still has the GPUs and active ports that it had when last healthy.

    It needs no config. Ports that were never active are ignored. An administrator's resume accepts the loss.
    The loss of a storage, management or ordinary Ethernet port only warns.

    Why a failure is certain: this very node had that hardware at an earlier run, counted in the same way.
    """
    active = inventory.active_ports(rdma)
    # By count, since a reboot may rename the adapters.
    gone = (
        [port for port in history.active_ports if port not in active] if len(active) < len(history.active_ports) else []
    )
    losses = [f"{gpu_inventory.number} of {history.gpus} GPUs"] * (gpu_inventory.number < history.gpus)
    losses += [f"{listed(gone)} no longer active"] * bool(gone)
    if losses:
        finding = fail("the node has lost hardware", joined(losses), fixes=[_CHECK_LINK if gone else _REPAIR])
        return finding.aside(gpu_inventory.number >= history.gpus and _off_the_fabric(gone, rdma, nvml, pci))
    return ok("nothing is lost since the node was last healthy")


def _off_the_fabric(ports: Iterable[str], rdma: Rdma | None, nvml: Fact[Nvml], pci: Fact[Pci]) -> str | None:
    return "the port does not seem to be part of the GPUs' fabric" if are_spare(ports, rdma, nvml, pci) else None


def _growth(history: History, port: str, counters: tuple[str, ...]) -> int:
    """The sum of the rises, so that a counter's reset is no fall."""
    series = (
        [each.ports[port][name] for each in history.samples if name in each.ports.get(port, ())] for name in counters
    )
    return sum(max(0, later - earlier) for values in series for earlier, later in zip(values, values[1:]))


def _followed(history: History) -> list[str]:
    return [port for port in history.active_ports if len(history.samples) > 1 and history.samples[-1].ports.get(port)]


@check("rdma.flaps", blame="node", after=["node.lost"])
def flaps(history: History, policy: Policy, rdma: Rdma | None, nvml: Fact[Nvml], pci: Fact[Pci]) -> Finding:
    """Under the Slurm commands: no port that is in use keeps going down.

    Fails once `link_downed` has grown by 3 within 24 hours (`link_flaps`, `window_hours`). The count since boot
    says nothing, so the first run only takes a reading. A storage or management port only warns.

    Why a failure is certain: the adapter itself counts each loss of its link, and the threshold is the site's to
    set. NVIDIA's NVSentinel takes a single one as fatal.
    """
    downs = {port: _growth(history, port, ("link_downed",)) for port in _followed(history)}
    if flapping := [port for port, count in downs.items() if count >= max(1, policy.thresholds.link_flaps)]:
        observed = joined(f"{port} went down {downs[port]} times" for port in flapping)
        finding = fail("a link is flapping", f"{observed} in {policy.thresholds.window_hours:g} h", fixes=[_CHECK_LINK])
        return finding.aside(_off_the_fabric(flapping, rdma, nvml, pci))
    return ok("no link is flapping") if downs else skip("there are no two readings of an active port")


@check("rdma.errors", blame="node", after=["node.lost", "rdma.flaps"])
def link_errors(history: History, policy: Policy, rdma: Rdma | None, nvml: Fact[Nvml], pci: Fact[Pci]) -> Finding:
    """Under the Slurm commands: no port that is in use gathers errors.

    Fails where symbol, receive, integrity and overrun errors together grow by more than 120 an hour
    (`link_errors_per_hour`), averaged over the readings in the window, and over no less than an hour. A storage or
    management port only warns.

    Why a failure is certain: the adapter itself counts the errors, and the threshold is the site's to set. The
    default is the rate of symbol errors that NVIDIA's NVSentinel takes as fatal.
    """
    names = ("symbol_error", "port_rcv_errors", "local_link_integrity_errors", "excessive_buffer_overrun_errors")
    if not _followed(history):
        return skip("there are no two readings of an active port")
    hours = max(1.0, (history.samples[-1].time - history.samples[0].time) / 3600)
    rates = {port: _growth(history, port, names) / hours for port in _followed(history)}
    if bad := [port for port, rate in rates.items() if rate > policy.thresholds.link_errors_per_hour]:
        observed = joined(f"{port} has {rates[port]:.0f} errors an hour" for port in bad)
        finding = fail("a link is corrupting packets", observed, fixes=[_CHECK_LINK])
        return finding.aside(_off_the_fabric(bad, rdma, nvml, pci))
    return ok("no link gathers errors")


@check("node.kernel_log", blame="node")
def kernel_errors(hardware_log: HardwareLog, history: Fact[History]) -> Finding:
    """The kernel log has no recent hardware error that went uncorrected.

    Looks, over two hours, for uncorrected memory errors, machine checks, fatal PCIe errors, adapter firmware faults
    and lost drives. It fails under the Slurm commands and warns a job, which may never touch the part.
    A PCIe error or drive that the kernel has recovered is not counted. The firmware's record of a crash before
    this boot only warns, and so does an adapter's complaint: `node.lost` tells whether its ports are gone.

    Why a failure is certain: the kernel itself calls each of these uncorrected or fatal, and has logged no recovery
    (Linux, `drivers/pci/pcie/err.c`, `drivers/nvme/host/pci.c`). It numbers live platform errors
    (`drivers/acpi/apei/ghes.c`), and not those of the last boot (`bert.c`).
    """
    recent = [error for error in hardware_log.errors if (error.age or 0) < _RECENT_SECONDS]
    if not recent:
        return ok("no recent hardware error")
    if all(map(_is_from_before_the_boot, recent)):
        fix = Advice("Look in the BMC's event log for the part that crashed the node.")
        return warn("the node crashed on a hardware error before this boot", recent[0].last_line, fixes=[fix])
    is_sure = any(not _is_from_before_the_boot(error) and "adapter" not in error.kind for error in recent)
    return fail(
        f"the kernel has logged {listed(error.kind for error in recent)}",
        joined(error.last_line for error in recent),
        fixes=[REBOOT, Advice("Have the part replaced.", "replacement")],
    ).unless(not (is_sure and isinstance(history, History)))


def _is_from_before_the_boot(error: HardwareError) -> bool:
    """The kernel numbers the errors that happen under it, as in `{1}[Hardware Error]`."""
    return "event severity" in error.last_line and "}[Hardware Error]" not in error.last_line
