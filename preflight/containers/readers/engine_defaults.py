"""What this machine's engine gives a container that asks for nothing. It talks to no daemon."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from preflight.containers.readers import units
from preflight.containers.readers.documents import load
from preflight.containers.readers.engine_options import read_ulimits
from preflight.facts.node import Limit
from preflight.probes.node.machine import read_limits_of
from preflight.probes.root import Root
from preflight.syntax.options import Option
from preflight.text.errors import InputError

_DAEMON_FILE = "/etc/docker/daemon.json"


class EngineDefaults(NamedTuple):
    # only those that were seen
    limits: dict[str, Limit] = {}
    shm_size: int | None = None
    oci_runtime: str = ""
    user_namespace: bool = False
    # the keys that Podman's containers.conf sets
    configured: frozenset[str] = frozenset()


def read_engine_defaults(runtime: str, root: Root) -> EngineDefaults:
    if runtime == "podman":
        return EngineDefaults(configured=frozenset(_podman_keys(root)))
    if runtime not in ("docker", "nerdctl"):
        return EngineDefaults()
    pids = {root.text(f"/proc/{pid}/comm"): pid for pid in root.names("/proc") if pid.isdecimal()}
    limits = {}
    if "containerd" in pids:
        with contextlib.suppress(OSError, ValueError):
            limits = read_limits_of(root, pids["containerd"])._asdict()
            # Go raises its own soft limit on files, and may or may not lower it again for its children.
            del limits["nofile"]
    defaults = EngineDefaults(limits)
    if runtime == "docker":
        # Settings that cannot be read leave the usual ones, as they do for a user who may not read them.
        with contextlib.suppress(InputError):
            defaults = _with_daemon_file(defaults, root)
        with contextlib.suppress(InputError):
            defaults = _with_daemon_flags(defaults, root.text(f"/proc/{pids.get('dockerd')}/cmdline"))
    return defaults


def _podman_keys(root: Root) -> Iterator[str]:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    files = [f"{folder}/containers/containers.conf" for folder in ("/usr/share", "/etc", home)]
    files += [f"{file}.d/{name}" for file in files for name in root.names(f"{file}.d")]
    files += filter(None, map(os.environ.get, ("CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE")))
    return (key for file in files for key in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=", root.text(file)))


def _with_daemon_file(defaults: EngineDefaults, root: Root) -> EngineDefaults:
    for settings in load(root.path(_DAEMON_FILE)):
        ulimits = []
        for name, limit in settings.at("default-ulimits").entries().items():
            bounds = {key.lower(): bound.text() for key, bound in limit.entries().items()}
            ulimits.append(Option("ulimit", f"{name}={bounds.get('soft')}:{bounds.get('hard')}"))
        defaults = EngineDefaults(
            {**defaults.limits, **read_ulimits(ulimits)},
            settings.at("default-shm-size").read(units.engine_size),
            settings.at("default-runtime").text(),
            bool(settings.at("userns-remap").text()),
        )
    return defaults


def _with_daemon_flags(defaults: EngineDefaults, command: str) -> EngineDefaults:
    options = [Option(*found) for found in re.findall(r"--default-([a-z-]+)[=\0]([^\0]+)", command)]
    last = {option.name: option for option in options}
    return defaults._replace(
        limits={**defaults.limits, **read_ulimits([option for option in options if option.name == "ulimit"])},
        shm_size=last["shm-size"].read(units.engine_size) if "shm-size" in last else defaults.shm_size,
        oci_runtime=last["runtime"].value if "runtime" in last else defaults.oci_runtime,
    )
