"""Huge pages that the host has and the container may not touch."""

from __future__ import annotations

from preflight.facts import Absent, Fact, Failed, known
from preflight.facts.job import Job
from preflight.facts.node import Cgroup, HugePages, HugeTouch, Machine, Process
from preflight.facts.software import NetPlugin, Ucx
from preflight.findings import Finding, fail, ok, skip, unknown, warn
from preflight.findings.check import CONTAINER_OR_NODE, check
from preflight.findings.fixes import Advice, AllowHugePages, Fix, SetVariable
from preflight.predict import ucx as model
from preflight.predict.nccl_settings import Settings
from preflight.predict.premises import SETTINGS
from preflight.predict.shape import Shape
from preflight.text import MIB, size

# Well above a worker's first pool, since UCX grows its pools and older releases have several.
_ROOM_PER_RANK = 64 * MIB
_TORCH_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")


@check("hugepages.pool", blame="node")
def pool(hugepages: HugePages, machine: Machine) -> Finding:
    """The huge page pool leaves the job most of the memory.

    An empty pool is harmless: libraries fall back to ordinary pages. Memory in the pool is lost to everything
    else, so this warns where the pool holds more than half of the node's.
    """
    held = hugepages.total * hugepages.page_size
    if 2 * held > machine.memory:
        pages = machine.memory // 16 // hugepages.page_size
        return warn(
            "the huge page pool takes most of the memory that the job could use",
            f"{size(held)} of {size(machine.memory)}",
            fixes=[Advice(f"sysctl vm.nr_hugepages={pages}")],
        )
    return ok(f"the pool holds {size(held)}" if held else "no huge pages are reserved, which is harmless")


@check(
    "hugepages.usable", blame=CONTAINER_OR_NODE, assumes=[SETTINGS], rests_on=["hugepages"], shows=["hugepages.limit"]
)
def usable(
    hugepages: HugePages,
    huge_touch: Fact[HugeTouch],
    cgroup: Fact[Cgroup],
    process: Fact[Process],
    ucx: Fact[Ucx],
    ucx_settings: Fact[Settings],
    job: Job,
    net_plugin: Fact[NetPlugin],
    shape: Shape,
) -> Finding:
    """Huge pages that can be mapped can also be touched.

    With a pool on the host and a hugetlb cgroup limit below the need, mapping succeeds and the first touch
    kills the process. UCX (under Open MPI, HPC-X, UCC) then dies with `Bus error` in
    `uct_iface_mp_chunk_alloc`. Kubernetes sets this limit to 0 for a pod that requests no huge pages.
    A child touches real pages, which also meets a limit on an ancestor that cannot be seen.

    Fails where UCX is installed and would take the pages: it needs CAP_IPC_LOCK for that, or before 1.21
    membership of `vm.hugetlb_shm_group`. Warns where only another library could be hit, as under torchrun without
    HPC-X's plugin. From UCX 1.16 `UCX_SYSV_HUGETLB_MODE=n` avoids the crash; for older releases no variable does.

    Why a failure is certain: a child has died of the touch, or the cgroup's limit is below what UCX's first pool
    takes (`src/ucs/sys/sys.c`). In the lab an old and a new UCX both die there. That the job loads the UCX which it
    has installed is assumed, except under torch's own launchers.
    """
    if not hugepages.available:
        return skip("no huge page is free, so none will be mapped")
    touch, limits, library = known(huge_touch), known(cgroup), known(ucx)
    need = min(shape.ranks * model.WORKER_HUGE_BYTES, hugepages.available * hugepages.page_size)
    is_tight = limits is not None and _is_tight(limits, need)
    is_seen = touch is not None and "fault" in touch
    if not (is_seen or is_tight):
        return unknown(huge_touch.failed) if isinstance(huge_touch, Failed) else ok("huge pages are safe to map")

    version = library.version if library else None
    if library and model.avoids_huge_pages(known(ucx_settings) or Settings(), version):
        return ok("huge pages cannot be touched here, but UCX is set not to use them")
    faults = limits.huge_faults if limits else None
    limit = f"the hugetlb limit is {size(faults.limit)}" if faults else "a cgroup that is hidden here limits them"
    observed = f"the host has {hugepages.available} free pages of {size(hugepages.page_size)}; {limit}"
    room = max(hugepages.page_size, shape.ranks * _ROOM_PER_RANK) + (faults.used if faults else 0)
    fixes: list[Fix] = [AllowHugePages(hugepages.page_size, room, limits.version if limits else 2)]
    if version and version >= model.SYSV_ONLY_SINCE:
        fixes.insert(0, SetVariable("UCX_SYSV_HUGETLB_MODE", "n"))

    rights = known(process)
    has_capability = rights is not None and rights.ipc_lock
    may_map = touch.sysv != "refused" if touch else has_capability
    asks = hugepages.page_size <= 4 * MIB and (has_capability or (version or (0,)) < model.CAPABILITY_NEEDED_SINCE)
    if not (may_map and asks):
        summary = 'a library that maps huge pages will die with "Bus error"'
        summary += "; UCX will not map them here" if touch else ", as UCX may"
        return warn(summary, observed, f"{size(need)} of huge pages", fixes=fixes[-1:])
    may_load_ucx = isinstance(net_plugin, Failed) or (isinstance(net_plugin, NetPlugin) and net_plugin.kind == "hpcx")
    return fail(
        'UCX will die on its first huge page: "Bus error"', observed, f"{size(need)} of huge pages", fixes=fixes
    ).unless(
        ("no UCX was found" if isinstance(ucx, Absent) else "the job's UCX could not be seen" if not library else None)
        or (job.launcher in _TORCH_LAUNCHERS and not may_load_ucx and f"{job.launcher} with this NCCL loads no UCX")
        or (not is_seen and shape.ranks_guessed and touch is not None and "the number of ranks is a guess")
    )


def _is_tight(cgroup: Cgroup, need: int) -> bool:
    """A limit on reservations that is as tight refuses the mapping cleanly, before any page is touched."""
    faults, reservations = cgroup.huge_faults, cgroup.huge_reservations
    return faults is not None and faults.left < need and not (reservations and reservations.left <= faults.left)
