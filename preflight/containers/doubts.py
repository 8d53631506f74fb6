"""Keeps what a projection had to assume from failing a job, or from passing for something that was seen."""

from __future__ import annotations

from collections.abc import Mapping

from preflight.facts.site import Policy
from preflight.findings.results import Difference, Result

# The checks that rest on each aspect of a config. Nearly all rest on one more, "host": which machine it runs on.
_CHECKS = {
    "shm": ("shm.size",),
    "memlock": ("limits.memlock",),
    "nofile": ("limits.open_files",),
    "memory": ("limits.memory", "shm.memory"),
    "cpus": ("limits.cpu",),
    "pids": ("limits.pids",),
    "hugepages": ("hugepages.usable",),
    "rdma": ("rdma.devices",),
    "gpus": ("gpu.count", "launch.gpus"),
    "driver libraries": ("cuda.library",),
    "network": (
        *("net.nccl_interface", "net.nccl_address", "net.gloo_interface", "net.gloo_address"),
        *("net.container", "ucx.devices"),
    ),
    "interface names": ("net.nccl_interface", "net.gloo_interface", "ucx.devices"),
    "config files": ("nccl.config",),
}


def weighed(result: Result, doubts: Mapping[str, str], policy: Policy) -> Result:
    reason = next((reason for aspect, reason in doubts.items() if result.id in _CHECKS.get(aspect, ())), None)
    if reason and result.status in ("pass", "unknown"):
        return result._replace(status="unknown", summary=reason)
    if result.status == "fail" and result.id != "launch.command":
        reason = reason or doubts.get("host")
    if not (reason and result.is_problem):
        return result
    if "(not certain" in result.summary:
        return result._replace(observed=f"{result.observed} (assumed: {reason})")
    has_severity = {result.id, result.id.partition(".")[0]} & policy.severity.keys()
    status = result.status if has_severity else "warn"
    return result._replace(status=status, summary=f"{result.summary} (not certain: {reason})")


def unless_unread(result: Result, unread: str) -> Result:
    """What is the node's holds whatever becomes of the container."""
    if unread and result.is_problem and result.blame != "node":
        return Result(result.id, "unknown", result.blame, result.nodes, f"{unread}; as written, {result.summary}")
    is_of_the_config = unread and result.status == "pass" and any(result.id in ids for ids in _CHECKS.values())
    return result._replace(status="unknown", summary=unread) if is_of_the_config else result


def is_assumed(difference: Difference, doubts: Mapping[str, str]) -> bool:
    """A limit that was not seen is no difference."""
    return difference.fact.removeprefix("limits.") in doubts
