"""Link kinds, routes and policy rules, through netlink. Only a multi-node job pays for pyroute2."""

from __future__ import annotations

import contextlib
import socket
from typing import Any

from preflight.facts import Failed
from preflight.facts.job import Job
from preflight.facts.network import Routing
from preflight.predict.addresses import family_of, in_subnet, is_loopback
from preflight.probes import CONTAINER, Probing, probe
from preflight.probes.network.reach import look_up

_UNICAST = 1
_ARPHRD_INFINIBAND = 32


def on_one_node(job: Job, probing: Probing) -> Failed | None:
    return None if job.nnodes > 1 or probing.thorough else Failed("not probed for a single-node job")


@probe("routing", CONTAINER, child="netlink", unless=on_one_node)
def read_routing(job: Job) -> Routing:
    from pyroute2 import IPRoute

    with IPRoute() as netlink:
        links = list(netlink.get_links())
        names = {link["index"]: link.get_attr("IFLA_IFNAME") for link in links}
        families = (socket.AF_INET, socket.AF_INET6)
        routes = [route for each in families for route in netlink.get_routes(family=each) if route["type"] == _UNICAST]
        selectors = [
            f"{rule.get_attr('FRA_SRC')}/{rule['src_len']}" if rule["src_len"] else rule.get_attr("FRA_OIFNAME")
            for each in families
            for rule in netlink.get_rules(family=each)
        ]
        to_master = _towards(netlink, job.master_addr, routes) if job.master_addr else None

    kinds = {names[link["index"]]: kind for link in links if (kind := _kind(link))}
    selectors += [names[link["index"]] for link in links if kinds.get(names.get(link.get_attr("IFLA_MASTER"))) == "vrf"]

    def named(indices: list[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names[index] for index in indices if index in names))

    defaults = [index for route in routes if not route["dst_len"] for index in _exits(route)]
    return Routing(
        kinds, named(defaults), tuple(filter(None, selectors)), None if to_master is None else named(to_master)
    )


def _kind(link: Any) -> str:
    return "ipoib" if link["ifi_type"] == _ARPHRD_INFINIBAND else link.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND")


def _exits(route: Any) -> list[int]:
    return [hop["oif"] for hop in route.get_attr("RTA_MULTIPATH") or ()] or [route.get_attr("RTA_OIF")]


def _towards(netlink: Any, master: str, routes: list[Any]) -> list[int] | None:
    from pyroute2 import NetlinkError

    ips = look_up(master).ips
    if not ips or is_loopback(ips[0]):
        return None
    family = family_of(ips[0])
    chosen = []
    with contextlib.suppress(NetlinkError):
        chosen = list(netlink.route("get", dst=ips[0], family=family))
    if chosen and chosen[0]["type"] != _UNICAST:
        return None
    covering = [
        route
        for route in routes
        if route["family"] == family
        and (not route["dst_len"] or in_subnet(ips[0], route.get_attr("RTA_DST"), route["dst_len"]))
    ]
    return [index for route in (*chosen, *covering) for index in _exits(route)]
