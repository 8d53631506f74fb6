"""What an IP address is, and whether other nodes can reach it. Importing `ipaddress` would slow every run."""

from __future__ import annotations

import re
import socket
from collections.abc import Iterable

from preflight.facts.network import Address, Network, Routing

_PRIVATE_BRIDGES = r"(docker|virbr|podman|lxcbr|lxdbr)[0-9]+|br-[0-9a-f]{12}|docker_gwbridge"


def is_ipv6(ip: str) -> bool:
    return ":" in ip


def family_of(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if is_ipv6(ip) else socket.AF_INET


def to_number(ip: str) -> int | None:
    try:
        packed = socket.inet_pton(family_of(ip), ip.partition("%")[0])
    except (OSError, ValueError):
        return None
    return int.from_bytes(packed, "big")


def span(ip: str, prefix: int) -> tuple[int, int]:
    """The first and last address of the subnet, as numbers."""
    host_bits = (1 << max(0, (128 if is_ipv6(ip) else 32) - max(0, prefix))) - 1
    number = to_number(ip) or 0
    return number & ~host_bits, number | host_bits


def subnet(address: Address) -> str:
    family, length = (socket.AF_INET6, 16) if is_ipv6(address.ip) else (socket.AF_INET, 4)
    first, _ = span(address.ip, address.prefix)
    return f"{socket.inet_ntop(family, first.to_bytes(length, 'big'))}/{address.prefix}"


def in_subnet(ip: str, network: str, prefix: int) -> bool:
    first, last = span(network, prefix)
    number = to_number(ip)
    return is_ipv6(ip) == is_ipv6(network) and number is not None and first <= number <= last


def is_loopback(ip: str) -> bool:
    return ip.removeprefix("::ffff:").startswith("127.") or ip == "::1"


def is_link_local(ip: str) -> bool:
    return ip.startswith(("169.254.", "fe80:"))


def roce_mtu(link_mtu: int) -> int:
    """The largest RoCE payload that fits, beside 96 bytes of IP, UDP and RoCE headers."""
    return next((size for size in (4096, 2048, 1024, 512) if size + 96 <= link_mtu), 256)


def describe(address: Address) -> str:
    return f"{address.interface} ({address.ip})"


def first_addresses(addresses: Iterable[Address]) -> dict[str, Address]:
    """The libraries take an interface's first address."""
    first: dict[str, Address] = {}
    for address in addresses:
        first.setdefault(address.interface, address)
    return first


def flaw(address: Address, routing: Routing | None) -> str | None:
    """Why other nodes probably cannot reach this address, or None."""
    if is_loopback(address.ip):
        return "loopback"
    if not address.running:
        return "down"
    if is_link_local(address.ip):
        return "link-local"
    device = address.interface.partition(":")[0]
    if routing and device in (routing.to_master or routing.default_interfaces):
        return None
    if re.fullmatch(_PRIVATE_BRIDGES, device):
        return "a container bridge"
    return "a bridge" if routing and routing.kinds.get(device) == "bridge" else None


def best_interface(network: Network, routing: Routing | None) -> str | None:
    """The interface to name in a fix: a sound one, and for choice the one that leads to the master."""
    first = first_addresses(network.addresses)
    # NCCL reads the colon of an alias as a port's.
    sound = [name for name, address in first.items() if ":" not in name and not flaw(address, routing)]
    routed = [*(routing.to_master or ()), *routing.default_interfaces] if routing else []
    return next((name for name in routed if name in sound), next(iter(sound), None))
