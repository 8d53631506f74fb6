"""The huge page pool, and what happens when its pages are touched."""

from __future__ import annotations

import ctypes
import errno
import os
import re

from preflight.facts import Absent, Fact
from preflight.facts.node import HugePages, HugeTouch
from preflight.predict.ucx import WORKER_HUGE_BYTES
from preflight.probes import MACHINE, TRIED, probe
from preflight.probes.root import Root
from preflight.text import KIB

_IPC_PRIVATE, _IPC_RMID, _IPC_CREAT, _SHM_HUGETLB = 0, 0, 0o1000, 0o4000
_PROT_READ_WRITE, _MAP_PRIVATE_ANONYMOUS, _MAP_HUGETLB = 0x3, 0x22, 0x40000
_FAILED_ADDRESS = ctypes.c_void_p(-1).value


@probe("hugepages", MACHINE)
def read_hugepages(root: Root) -> Fact[HugePages]:
    meminfo = root.read("/proc/meminfo")
    fields = {name: int(value) for name, value in re.findall(r"^(Huge\w+):\s*([0-9]{1,20})", meminfo, re.M)}
    if not fields.get("Hugepagesize"):
        if "MemTotal:" not in meminfo:
            raise ValueError("/proc/meminfo is not in the kernel's format")
        return Absent("this kernel has no huge pages")
    total, free, reserved, surplus = (fields.get(f"HugePages_{each}", 0) for each in ("Total", "Free", "Rsvd", "Surp"))
    overcommit = root.number("/proc/sys/vm/nr_overcommit_hugepages") or 0
    return HugePages(fields["Hugepagesize"] * KIB, total, max(0, free - reserved) + max(0, overcommit - surplus))


def _none_free(hugepages: HugePages | None) -> Absent | None:
    return None if hugepages and hugepages.available else Absent("no huge page is free")


@probe("huge_touch", TRIED, child="huge page", unless=_none_free)
def touch_hugepages(hugepages: HugePages) -> HugeTouch:
    """Take as many pages as one UCX worker does, its way (sysv) and the way open to any user (mmap).

    This also meets a limit on a cgroup that cannot be seen from here.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    libc.shmat.restype = libc.mmap.restype = ctypes.c_void_p
    pages = max(1, min(hugepages.available, WORKER_HUGE_BYTES // hugepages.page_size))
    length = ctypes.c_size_t(pages * hugepages.page_size)

    sysv = "refused"
    segment = libc.shmget(_IPC_PRIVATE, length, _IPC_CREAT | _SHM_HUGETLB | 0o600)
    if segment >= 0:
        address = libc.shmat(segment, None, 0)
        libc.shmctl(segment, _IPC_RMID, None)
        sysv = _touch(libc, address, length.value, hugepages.page_size)
        libc.shmdt(ctypes.c_void_p(address))

    flags = _MAP_PRIVATE_ANONYMOUS | _MAP_HUGETLB
    address = libc.mmap(None, length, _PROT_READ_WRITE, flags, -1, ctypes.c_long(0))
    mapped = _touch(libc, address, length.value, hugepages.page_size)
    libc.munmap(ctypes.c_void_p(address), length)
    return HugeTouch(sysv, mapped)


def _touch(libc: ctypes.CDLL, address: int, length: int, page_size: int) -> str:
    """Have the kernel write to each page: it gets EFAULT where the process itself would get SIGBUS."""
    if address == _FAILED_ADDRESS:
        return "refused"
    reader, writer = os.pipe()
    try:
        for page in range(address, address + length, page_size):
            os.write(writer, b"x")
            if libc.read(reader, ctypes.c_void_p(page), ctypes.c_size_t(1)) < 0:
                if ctypes.get_errno() != errno.EFAULT:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
                return "fault"
        return "ok"
    finally:
        os.close(reader)
        os.close(writer)
