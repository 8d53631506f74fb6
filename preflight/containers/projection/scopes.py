"""Whose each fact of a snapshot is, which decides what a projection may say of it."""

from __future__ import annotations

from typing import Any

from preflight.facts import Failed
from preflight.facts.site import Policy
from preflight.facts.snapshot import Snapshot

# Copied from the host.
MACHINE = (
    *("time", "machine", "hugepages", "pci", "kernel_log", "hardware_log", "clock", "counters", "history"),
    *("policy", "services", "commands"),
)
# Computed from the config, and from those of the host's devices, interfaces and files that it passes on.
CONTAINER = (
    *("job", "runtime", "environment", "process", "limits", "cgroup", "shm", "folders", "nccl_files", "ucx_files"),
    *("network", "own_name", "routing", "firewall", "rdma", "gpu_kernel", "nvml"),
)
# Not known without a look into the image.
IMAGE = ("python", "torch", "wheels", "nccl_library", "net_plugin", "ucx", "entry_script", "jit")
# Found by trying, and what was tried on the host would not hold inside.
TRIED = ("huge_touch", "verbs", "cuda", "kernels", "copies", "nccl_targets", "paths", "ports", "nccl_loop", "gloo_loop")

# These ask what the node has, not what share of it a container gets, so they are put to the host's own snapshot.
CHECKS_OF_THE_MACHINE = frozenset(("gpu.expected", "rdma.expected", "node.baseline", "node.processes"))


def machine_facts(host: Snapshot) -> dict[str, Any]:
    return {name: getattr(host, name) for name in MACHINE}


def required_folders(host: Snapshot) -> dict[str, Any]:
    """What the site requires is the node's. The host's /tmp and caches are not the container's."""
    require = host.policy.require
    named = {*require.mounts, *require.writable, *require.folders}
    return {path: folder for path, folder in host.folders.items() if path in named}


def under_policy(host: Snapshot, policy: Policy) -> Snapshot:
    """A saved snapshot has looked only for the processes and modules that its own policy named."""
    asked, wanted = host.policy.require, policy.require
    if not (set(wanted.processes) <= set(asked.processes) and set(wanted.modules) <= set(asked.modules)):
        host = host._replace(services=Failed("the host's snapshot was taken under another policy"))
    return host._replace(policy=policy)
