"""The cgroup limits of a process, v1 and v2. Slurm and Kubernetes set them above the leaf."""

from __future__ import annotations

import re
from collections.abc import Iterable

from preflight.facts import Fact, Failed
from preflight.facts.node import Cgroup, HugePages, Quota
from preflight.probes import CONTAINER, probe
from preflight.probes.node.mounts import unescaped
from preflight.probes.root import Root
from preflight.text import page_label

# v1 writes "no limit" as a number near 2^63.
_UNLIMITED = 1 << 62
_UNIFIED = ""


@probe("cgroup", CONTAINER)
def read_cgroup(root: Root, hugepages: Fact[HugePages], *, pid: str = "self") -> Fact[Cgroup]:
    folders = _folders(root, pid)
    if not folders:
        return Failed("no cgroup file system is mounted")

    def quota(controller: str, v1: tuple[str, str], v2: tuple[str, str]) -> Quota | None:
        limit, used = v1 if controller in folders else v2
        return _tightest(
            Quota(value, root.number(f"{folder}/{used}") or 0)
            for folder in folders.get(controller, folders.get(_UNIFIED, ()))
            if (value := root.number(f"{folder}/{limit}")) is not None and 0 <= value < _UNLIMITED
        )

    def huge(kind: str) -> Quota | None:
        stem = f"hugetlb.{page_label(hugepages.page_size)}.{kind}" if isinstance(hugepages, HugePages) else ""
        v1, v2 = (f"{stem}limit_in_bytes", f"{stem}usage_in_bytes"), (f"{stem}max", f"{stem}current")
        return quota("hugetlb", v1, v2) if stem else None

    pids = ("pids.max", "pids.current")
    return Cgroup(
        version=1 if "memory" in folders or _UNIFIED not in folders else 2,
        memory=_memory(root, folders),
        pids=quota("pids", pids, pids),
        cpus=_cpus(root, folders),
        huge_faults=huge(""),
        huge_reservations=huge("rsvd."),
    )


def _tightest(quotas: Iterable[Quota]) -> Quota | None:
    return min(quotas, key=lambda quota: quota.left, default=None)


def _folders(root: Root, pid: str) -> dict[str, list[str]]:
    """For each controller, the process's folder and then those of its visible ancestors."""
    paths = {
        controller: path
        for controllers, path in re.findall(r"^[0-9]+:([^:\n]*):(.*)$", root.read(f"/proc/{pid}/cgroup"), re.M)
        for controller in controllers.split(",")
    }
    folders: dict[str, list[str]] = {}
    for line in root.read("/proc/self/mountinfo").split("\n"):
        front, _, back = line.partition(" - ")
        if not back.startswith("cgroup") or len(fields := front.split(" ")) < 5:
            continue
        top, point = map(unescaped, fields[3:5])
        controllers = [_UNIFIED] if back.startswith("cgroup2") else back.rpartition(" ")[2].split(",")
        for controller in paths.keys() & controllers:
            chain = _chain(root, point, top, paths[controller])
            if len(chain) > len(folders.get(controller, ())):
                folders[controller] = chain
    return folders


def _chain(root: Root, point: str, top: str, path: str) -> list[str]:
    if top.startswith("/..") and not path.startswith("/.."):
        # Mounted from outside this cgroup namespace: which folder is ours cannot be told from the names.
        return []
    below = (path.rstrip("/") + "/").removeprefix(top.rstrip("/") + "/")
    parts = [part for part in below.split("/") if part]
    if below.startswith("/") or ".." in parts or not root.exists("/".join([point, *parts])):
        return []
    return ["/".join([point, *parts[:depth]]) for depth in range(len(parts), -1, -1)]


def _memory(root: Root, folders: dict[str, list[str]]) -> Quota | None:
    """What counts as used is what cannot be reclaimed: anonymous and shared memory, not the page cache."""
    is_v1 = "memory" in folders
    quotas = []
    for folder in folders.get("memory", folders.get(_UNIFIED, ())):
        limit = root.number(f"{folder}/memory.limit_in_bytes" if is_v1 else f"{folder}/memory.max")
        if limit is None and not is_v1:
            continue
        stat = dict(re.findall(r"^(\w+) ([0-9]{1,20})$", root.text(f"{folder}/memory.stat"), re.M))
        # v1 tells of a limit on a hidden ancestor too.
        limit = min(_UNLIMITED if limit is None else limit, int(stat.get("hierarchical_memory_limit", _UNLIMITED)))
        if 0 <= limit < _UNLIMITED:
            kinds = ("total_rss", "total_shmem") if is_v1 else ("anon", "shmem")
            quotas.append(Quota(limit, sum(int(stat.get(kind, 0)) for kind in kinds)))
    return _tightest(quotas)


def _cpus(root: Root, folders: dict[str, list[str]]) -> float | None:
    shares = []
    for folder in folders.get("cpu", folders.get(_UNIFIED, ())):
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if "cpu" in folders else ("cpu.max",)
        text = " ".join(root.text(f"{folder}/{name}") for name in names)
        if found := re.fullmatch(r"([0-9]{1,20}) ([1-9][0-9]{0,19})", text):
            shares.append(int(found[1]) / int(found[2]))
    return min(shares, default=None)
