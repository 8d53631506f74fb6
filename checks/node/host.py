"""The node as a whole."""

from __future__ import annotations

from preflight.facts.node import Machine
from preflight.facts.snapshot import Snapshot
from preflight.findings import Finding, ok, unknown, warn
from preflight.findings.check import check
from preflight.findings.fixes import Advice


@check("node.host_snapshot", blame="job")
def host_snapshot(host: Snapshot, machine: Machine) -> Finding:
    """The host's snapshot is of this machine, since it last booted.

    A container shares its host's boot id. With another one, the differences are still listed, but none is held
    against the container.
    """
    if not (isinstance(host.machine, Machine) and host.machine.boot_id and machine.boot_id):
        return unknown("a boot id is missing, so the host's snapshot may be another machine's")
    if host.machine.boot_id == machine.boot_id:
        return ok(f"the host's snapshot is of this boot of {host.machine.hostname}")
    if host.time >= machine.boot_time:
        source = "another machine"
    else:
        source = (
            "an earlier boot" if host.machine.hostname == machine.hostname else "another machine or an earlier boot"
        )
    return warn(
        f"the host's snapshot is from {source}",
        f"{host.machine.hostname}, boot {host.machine.boot_id}",
        f"boot {machine.boot_id}",
        fixes=[Advice("On this host, outside the container: preflight snapshot -o host.json")],
    )
