"""The interfaces and the name that a container gets."""

from __future__ import annotations

from typing import Any

from preflight.containers.config import Container
from preflight.facts import Failed
from preflight.facts.job import Job
from preflight.facts.network import Address, Lookup, Network, OwnName, Routing
from preflight.facts.snapshot import Snapshot

_LOOPBACK = Address("lo", "127.0.0.1", 8, mtu=65536)
_TAP = Address("tap0", "10.0.2.100", 24)
# The first two bytes of each runtime's usual network. The real address is only given out at the start.
_USUAL_NETWORKS = {"docker": (172, 17), "podman": (10, 88), "nerdctl": (10, 4), "kubernetes": (10, 244)}
_NAME_UNSEEN = Failed("the container's name can only be looked up inside it")


def network_facts(config: Container, host: Snapshot, job: Job) -> dict[str, Any]:
    if config.network == "host":
        routing = host.routing
        if isinstance(routing, Routing) and host.job.master_addr != job.master_addr:
            routing = routing._replace(to_master=None)
        # Podman writes an /etc/hosts of its own even here.
        own_name = _NAME_UNSEEN if config.renamed or config.runtime == "podman" else host.own_name
        return {"network": host.network, "routing": routing, "firewall": host.firewall, "own_name": own_name}
    unseen = Failed("the container's network is only set up as it starts")
    facts: dict[str, Any] = {"network": unseen, "routing": unseen, "firewall": unseen, "own_name": _NAME_UNSEEN}
    if config.network == "unknown":
        return facts
    addresses = _addresses(config)
    names = tuple(address.interface for address in addresses)
    facts["network"] = Network((_LOOPBACK, *addresses))
    facts["routing"] = Routing(dict.fromkeys(names, "tun" if config.network == "tap" else "veth"), names[:1])
    if addresses:
        facts["own_name"] = OwnName("the container's name", Lookup((addresses[0].ip,)), addresses[0].ip)
    return facts


def _addresses(config: Container) -> list[Address]:
    if config.network != "private":
        return [_TAP] * (config.network == "tap")
    first, second = _USUAL_NETWORKS[config.runtime]
    return [Address(f"eth{at}", f"{first}.{second + at}.0.2", 16) for at in range(min(config.interfaces, 8))]
