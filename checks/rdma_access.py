"""Whether the job reaches the node's RDMA devices, and if not, at which stage they are lost."""

from __future__ import annotations

from collections.abc import Iterable

from preflight.facts import Fact, Failed, known
from preflight.facts.job import Job
from preflight.facts.rdma import Rdma, Verbs
from preflight.facts.snapshot import Snapshot
from preflight.facts.software import NetPlugin
from preflight.finding import CONTAINER_OR_NODE, Finding, check, fail, ok, skip, unknown
from preflight.fixes import Advice, Fix, PassDevice, SetVariable
from preflight.predict.fabric import NODE_STAGES, Fabric, Hca
from preflight.predict.premises import NCCL, NODES, SETTINGS, UNCHANGED
from preflight.text import counted, listed

from ._shared import NO_DEVICE

_PREMISES = (NCCL, NODES, SETTINGS)
_TCP_IS_MEANT = SetVariable("NCCL_IB_DISABLE", "1")
_PASS_DEVICES = PassDevice("/dev/infiniband")
_STAGE_WORDS = {
    "missing": "listed in /sys, but the device nodes in /dev/infiniband are missing",
    "no module": "listed in /sys, but there is no /dev/infiniband and no sign of the ib_uverbs module",
    "denied": "this user or container may not open the nodes in /dev/infiniband",
    "broken": "the nodes in /dev/infiniband do not open",
}


def _ports(hcas: Iterable[Hca]) -> str:
    hcas = list(hcas)
    return f"{counted(len(hcas), 'active port')} ({listed(hcas, 4)})"


def _doubt_about(lost: list[Hca], among: list[Hca], fabric: Fabric) -> str | None:
    """Empty where the loss is sure to hurt. None where it is no loss: passing only some is deliberate."""
    if len(lost) == len(among):
        return "" if fabric.efa else fabric.overridden
    return "NCCL will go on with the other ports" if any(hca.named for hca in lost) else None


@check("rdma.devices", blame="container", assumes=_PREMISES)
def devices(multi_node: Job, fabric: Fabric, rdma: Rdma | None, same_host: Fact[Snapshot]) -> Finding:
    """The job can open the node's RDMA devices.

    A container lists the host's adapters in /sys even when `/dev/infiniband` was not passed in. NCCL then logs
    `NET/IB : No device found` at INFO level and goes on over TCP, many times slower. Passing only some of the
    devices is fine. With the host's snapshot, this also finds devices that the container does not even list.
    Where TCP is meant, say so with `NCCL_IB_DISABLE=1`.
    """
    if fabric.tcp_meant:
        return skip(f"{fabric.tcp_meant} says that TCP is meant")
    wanted = [*fabric.wanted, *fabric.efa]
    lost = [hca for hca in wanted if hca.lost in NODE_STAGES]
    host = known(same_host)
    outside = known(host.rdma) if host and rdma is None else None
    hidden = (
        [device.name for device in outside.devices if any(p.state == "ACTIVE" for p in device.ports)] if outside else []
    )
    if hidden:
        observed = f"the host has {listed(hidden)} active; the container lists no RDMA device"
        efa = sum(device.driver == "efa" for device in outside.devices) if outside else 0
        return fail(NO_DEVICE, observed, "the host's devices", fixes=[_PASS_DEVICES._replace(efa=efa), _TCP_IS_MEANT])
    if not wanted:
        return skip("no RDMA port is active and selected" if rdma else "no RDMA device")
    doubt = _doubt_about(lost, wanted, fabric)
    if doubt is None:
        return ok(f"{_ports(hca for hca in wanted if hca not in lost)} can be opened")
    stage, passing = lost[0].lost, _PASS_DEVICES._replace(efa=len(fabric.efa))
    fixes: dict[str, list[Fix]] = {
        "no module": [passing, Advice("On the host, as root: modprobe ib_uverbs")],
        "denied": [passing, Advice("On the host, as root: chmod a+rw /dev/infiniband/uverbs*")],
    }
    return fail(
        NO_DEVICE,
        f"{_ports(lost)}: {_STAGE_WORDS[stage]}",
        f"{lost[0].device.node or '/dev/infiniband/uverbs*'}, open for reading and writing",
        fixes=[*fixes.get(stage, [passing]), _TCP_IS_MEANT],
        blame=None if stage == "missing" else CONTAINER_OR_NODE,
    ).unless(doubt)


@check("rdma.verbs", blame=CONTAINER_OR_NODE, after=["rdma.devices"], assumes=[*_PREMISES, UNCHANGED])
def verbs_library(multi_node: Job, fabric: Fabric, verbs: Fact[Verbs]) -> Finding:
    """libibverbs is installed, and has a provider for the devices.

    A child loads the library, lists the devices and opens each, as NCCL does. A device whose provider is
    missing vanishes from the list without a word. Slim images often lack one package or both.
    """
    wanted = [hca for hca in (*fabric.wanted, *fabric.efa) if hca.lost not in NODE_STAGES]
    if fabric.tcp_meant or not wanted:
        return skip("the job uses no RDMA")
    if isinstance(verbs, Failed):
        return unknown(verbs.failed)
    lost = [hca for hca in wanted if hca.lost]
    doubt = _doubt_about(lost, wanted, fabric)
    if doubt is None:
        return ok(f"libibverbs opens {_ports(hca for hca in wanted if not hca.lost)}")
    install = Advice("apt-get install libibverbs1 ibverbs-providers  # or: dnf install libibverbs")
    if not isinstance(verbs, Verbs):
        summary, observed = 'NCCL will fall back to TCP: "Failed to open libibverbs.so[.1]"', verbs.absent
    elif lost[0].lost == "no provider":
        summary, observed = NO_DEVICE, f"no provider of {verbs.library} claims {_ports(lost)}"
    else:
        error = next(each.open_error for each in verbs.devices if each.name == lost[0].device.name)
        summary, observed = NO_DEVICE, f"libibverbs cannot open {_ports(lost)}: {error}"
        install = Advice("Install the rdma-core or OFED libraries that match the host's kernel driver.")
    return fail(summary, observed, fixes=[install, _TCP_IS_MEANT]).unless(doubt)


@check("rdma.registration", blame=CONTAINER_OR_NODE, after=["rdma.verbs", "limits.memlock"], assumes=_PREMISES)
def registration(job_fabric: Fabric, verbs: Verbs) -> Finding:
    """Memory can be registered with each device that the job uses.

    A child registers the 9.2 MiB of one NCCL connection, under the limits that the job will have.
    """
    names = {hca.device.name for hca in job_fabric.used}
    errors = [each for each in verbs.devices if each.name in names and each.register_error]
    if not errors:
        return ok(f"registered 9.2 MiB with {listed(sorted(names))}") if names else skip("the job uses no RDMA")
    return fail(
        'NCCL cannot register its buffers: "ibv_reg_mr failed"',
        f"{listed(each.name for each in errors)}: {errors[0].register_error}",
        fixes=[Advice("Look at the rdma cgroup's limits and at `dmesg`; if both are clear, reboot.", "reboot")],
    ).unless(job_fabric.overridden)


@check("rdma.efa", blame=CONTAINER_OR_NODE, after=["rdma.devices"], assumes=[*_PREMISES, UNCHANGED])
def efa(multi_node: Job, fabric: Fabric, net_plugin: NetPlugin | None) -> Finding:
    """A node with EFA has the plugin that NCCL needs for it.

    NCCL cannot drive EFA itself. Without aws-ofi-nccl and its libfabric on the loader's path it goes over
    TCP. An EFA port always reads ACTIVE, so only traffic between nodes proves the security group.
    """
    if not fabric.efa or fabric.tcp_meant or fabric.used:
        return skip("the job does not depend on EFA")
    if net_plugin and net_plugin.kind == "ofi" and not net_plugin.missing_libraries:
        return ok(f"{net_plugin.path} drives {counted(len(fabric.efa), 'EFA device')}")
    if net_plugin and net_plugin.kind == "ofi":
        observed = f"{net_plugin.path} needs {listed(net_plugin.missing_libraries)}, which the loader does not find"
    else:
        observed = f"{counted(len(fabric.efa), 'EFA device')}, and no aws-ofi-nccl on the loader's path"
    line = "export LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib:/opt/amazon/efa/lib:$LD_LIBRARY_PATH"
    return fail(
        "NCCL will not use EFA, and will fall back to TCP",
        observed,
        fixes=[
            Advice(f"Install aws-ofi-nccl with AWS's EFA installer, then: {line}"),
            SetVariable("NCCL_NET", "Socket"),
        ],
    ).unless(net_plugin is not None and net_plugin.kind == "other" and fabric.overridden)
