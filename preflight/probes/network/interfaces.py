"""The interfaces, straight from getifaddrs(3): NCCL and Gloo choose by its order, which psutil regroups."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import socket
import sys

from preflight.facts.network import Address, Network
from preflight.probes import CONTAINER, probe

_IFF_RUNNING = 0x40
_SIOCGIFMTU = 0x8921
# where the address lies in a sockaddr, and its length
_LAYOUTS = {socket.AF_INET.value: (4, 4), socket.AF_INET6.value: (8, 16)}


class _Entry(ctypes.Structure):
    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
        ("netmask", ctypes.c_void_p),
    )


@probe("network", CONTAINER)
def read_network() -> Network:
    libc = ctypes.CDLL(None, use_errno=True)
    first = ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        raise OSError(ctypes.get_errno(), f"getifaddrs: {os.strerror(ctypes.get_errno())}")
    addresses = []
    names: dict[str, None] = {}
    with socket.socket(socket.AF_UNIX) as any_socket:
        at = first.value
        while at:
            entry = _Entry.from_address(at)
            name = os.fsdecode(entry.name)
            names[name] = None
            family = ctypes.c_ushort.from_address(entry.address).value if entry.address else 0
            if family in _LAYOUTS:
                offset, length = _LAYOUTS[family]
                ip = socket.inet_ntop(family, ctypes.string_at(entry.address + offset, length))
                mask = ctypes.string_at(entry.netmask + offset, length) if entry.netmask else b"\xff" * length
                prefix = bin(int.from_bytes(mask, "big")).count("1")
                running = bool(entry.flags & _IFF_RUNNING)
                addresses.append(Address(name, ip, prefix, running, _mtu(any_socket, entry.name)))
            at = entry.next
    libc.freeifaddrs(first)
    addressed = {address.interface for address in addresses}
    return Network(tuple(addresses), tuple(name for name in names if name not in addressed))


def _mtu(any_socket: socket.socket, name: bytes) -> int | None:
    # /sys may belong to another network namespace; the socket never does.
    with contextlib.suppress(OSError):
        return int.from_bytes(fcntl.ioctl(any_socket, _SIOCGIFMTU, name.ljust(40, b"\0"))[16:20], sys.byteorder)
    return None
