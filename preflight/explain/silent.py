"""Faults that print no error: a fall-back to TCP, and nodes that chose differently."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from preflight.explain.catalogue import cause, clues
from preflight.explain.catalogue.entries import Confidence
from preflight.explain.choices import Host
from preflight.explain.diagnosis import Suspect
from preflight.explain.scan import Scan
from preflight.text import listed

_LOCAL_ONLY_ADDRESSES = ("127.", "169.254.")
_VIRTUAL_INTERFACE = re.compile(r"docker|virbr|br-|cni|flannel|tailscale|[^:]{1,40}:(?:fe80:|169\.254\.)")


def silent_faults(scan: Scan, hosts: list[Host], has_failed: bool) -> Iterator[Suspect]:
    if _is_one_node(scan, hosts):
        return
    yield from _fall_back(hosts)
    yield from _difference(hosts, "cluster.nccl_version", "likely", _version, "version")
    shown_by = ("transport", "adapters", "sockets")
    yield from _difference(hosts, "cluster.transport", "likely", lambda host: host.transport, *shown_by)
    yield from _difference(hosts, "cluster.adapters", "possible", _adapters, "adapters")
    if not any(host.transport for host in hosts) or has_failed:
        yield from _difference(hosts, "cluster.transport", "possible", _plugin, "plugin", "no_plugin")
    yield from _local_address(hosts)
    if not any(map(scan.first, (clues.STARTED, clues.STEP, clues.FINISHED))):
        yield from _stuck_on_virtual_interface(hosts)


def _is_one_node(scan: Scan, hosts: list[Host]) -> bool:
    if counts := {count for host in hosts for count in host.fields.get("nodes", ())}:
        return counts == {"1"}
    is_connected_within = scan.first(clues.LOCAL_CHANNEL) and scan.first(clues.STARTED)
    return bool(len(hosts) == 1 and is_connected_within and not scan.first(clues.NETWORK_CHANNEL))


def _fall_back(hosts: list[Host]) -> Iterator[Suspect]:
    """Finding no adapter is normal on a node without any; an IPoIB interface or NCCL_IB_HCA says that it has some."""
    fallen = [
        host
        for host in hosts
        if host.transport in ("Socket", "")
        and "disabled" not in host.fields
        and host.lines("no_device", "no_verbs")
        and (any(name.startswith("ib") for name in host.interfaces) or "filter" in host.fields)
    ]
    if not fallen:
        return
    host = fallen[0]
    over = listed((interface.partition(":")[0] for interface in host.interfaces), 4)
    detail = f"On {listed((each.name for each in fallen), 4)}, NCCL fell back to TCP"
    detail += f" over {over}." if host.interfaces else "."
    # "No device found" is only printed once the library has loaded.
    id, field = ("rdma.devices", "no_device") if "no_device" in host.fields else ("rdma.verbs", "no_verbs")
    yield Suspect(cause(id), "likely", host.lines(field, "sockets", "transport"), detail)
    if "filter" in host.fields and field == "no_device":
        yield Suspect(cause("rdma.selection"), "possible", host.lines("filter", field))


def _difference(
    hosts: list[Host], id: str, confidence: Confidence, describe: Callable[[Host], str], *fields: str
) -> Iterator[Suspect]:
    groups: dict[str, list[Host]] = defaultdict(list)
    for host in hosts:
        if description := describe(host):
            groups[description].append(host)
    if len(groups) > 1:
        odd_first = sorted(groups.items(), key=lambda group: len(group[1]))[:4]
        parts = (f"{value} on {listed((host.name for host in members), 4)}" for value, members in odd_first)
        evidence = tuple(members[0].lines(*fields)[0] for _, members in odd_first)
        yield Suspect(cause(id), confidence, evidence, "The log shows " + "; ".join(parts) + ".")


def _version(host: Host) -> str:
    # A process may load two copies, and then the log does not say which of them talks to which.
    return host.value("version") if len(host.fields.get("version", ())) == 1 else ""


def _adapters(host: Host) -> str:
    """Their names may differ; their number and kind should not."""
    layers = [device.partition("/")[2].partition("/")[0] for device in host.devices("adapters")]
    return " + ".join(f"{layers.count(layer)} × {layer}" for layer in sorted(set(layers)))


def _plugin(host: Host) -> str:
    return "a network plugin" if "plugin" in host.fields else "no plugin" if "no_plugin" in host.fields else ""


def _local_address(hosts: list[Host]) -> Iterator[Suspect]:
    started = [host for host in hosts if "bootstrap" in host.fields]
    stranded = [host for host in started if host.value("bootstrap").partition(":")[2].startswith(_LOCAL_ONLY_ADDRESSES)]
    if len(started) > 1 and stranded:
        detail = f"{stranded[0].name} starts on {stranded[0].value('bootstrap')}."
        yield Suspect(cause("net.interface"), "likely", stranded[0].lines("bootstrap"), detail)


def _stuck_on_virtual_interface(hosts: list[Host]) -> Iterator[Suspect]:
    """TCP is spread over every listed interface, so one that leads nowhere hangs the start without a word."""
    for host in hosts:
        used = host.interfaces if host.transport == "Socket" else host.interfaces[:1]
        # Loopback alone is how a job on one node is meant to run.
        strays = (each for each in used if _VIRTUAL_INTERFACE.match(each) or (":127." in each and len(used) > 1))
        if stray := next(strays, None):
            detail = f"{host.name} uses {stray}, and the log does not show NCCL finish starting."
            yield Suspect(cause("net.interface"), "possible", host.lines("bootstrap", "sockets"), detail)
            return
