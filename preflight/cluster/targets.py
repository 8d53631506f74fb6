"""Which addresses may be dialled on another node's word."""

from __future__ import annotations

import ipaddress
import socket

# the clouds' metadata services that lie outside the link-local range, and "this network"
_FORBIDDEN = tuple(
    ipaddress.ip_network(each)
    for each in ("0.0.0.0/8", "100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::/32", "fd20:ce::254")
)
_DISCARD_PORT = 9


def unmapped(ip: str) -> str:
    """An IPv4 address as itself, however IPv6 wraps it."""
    try:
        address = ipaddress.ip_address(ip)
    except ValueError:
        return ip
    return str(getattr(address, "ipv4_mapped", None) or address)


def is_dialable(ip: str) -> bool:
    """Whether this is an address, not a name, and one that another machine of a job can have."""
    try:
        address = ipaddress.ip_address(unmapped(ip))
    except ValueError:
        return False
    # IPv6's reserved range holds the other ways to wrap an IPv4 address. IPv4's is used for pods.
    is_odd = address.is_multicast or (address.version == 6 and (address.is_reserved or "%" in ip))
    return not (is_odd or address.is_loopback or address.is_link_local or any(address in each for each in _FORBIDDEN))


def has_route(ip: str) -> bool:
    """Asks the kernel, and sends nothing."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM) as asking:
            asking.connect((ip, _DISCARD_PORT))
    except OSError:
        return False
    return True
