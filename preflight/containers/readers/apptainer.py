"""What the options of Apptainer and Singularity mean. Unless told otherwise, they share nearly all of the host."""

from __future__ import annotations

import re
from collections.abc import Mapping

from preflight.containers.config import SHM, Container, Gpus, Mount
from preflight.containers.readers import units
from preflight.containers.readers.engine_options import read_mount, short_mount
from preflight.containers.readers.env_file import read_dotenv
from preflight.syntax.options import Options
from preflight.syntax.words import UNKNOWN

_PREFIXES = ("SINGULARITY", "APPTAINER")
_NOT_PASSED = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


def read_options(options: Options, caller: Mapping[str, str]) -> Container:
    def setting(name: str) -> str:
        return next(filter(None, (caller.get(f"{prefix}_{name}") for prefix in reversed(_PREFIXES))), "")

    def is_on(*flags: str) -> bool:
        return options.is_on(*flags) or any(setting(flag.upper()).lower() in ("1", "true") for flag in flags)

    is_contained = is_on("contain", "containall", "compat")
    binds = ",".join((setting("BIND"), setting("BINDPATH"), *options.values("bind"))).split(",")
    mounts = [*(same_path_mount(bind) for bind in binds if bind), *map(read_mount, options.every("mount"))]
    # A contained /dev has its own shm, and a bind onto that is skipped.
    mounts = [*mounts, Mount(SHM, is_tmpfs=True)] if is_contained else [Mount("/dev", "/dev"), *mounts]
    has_gpus = is_on("nv", "nvccli") or any("nvidia.com/gpu" in device for device in options.values("device"))
    is_private = is_on("net") or bool(options.every("network", "netns-path"))
    config = Container(
        "apptainer",
        variables=_variables(options, caller, is_on("cleanenv", "containall", "compat")),
        mounts=tuple(mounts),
        allows_rdma=True,
        gpus=Gpus(required=False, by_hook=False) if has_gpus and not options.is_on("no-nv") else None,
        network="host" if not is_private else "none" if options.text("network") == "none" else "unknown",
        renamed=bool(options.every("hostname", "dns")) or is_contained,
        rootless=None,
        user_namespace=is_on("fakeroot", "userns"),
        privileged=not options.is_on("no-privs"),
        seccomp="unconfined",
        memory=options.read("memory", units.engine_size) or None,
        cpus=options.read("cpus", units.decimal) or None,
        cpuset=options.read("cpuset-cpus", units.cpuset_size),
        pids=max(0, options.read("pids-limit", units.whole) or 0) or None,
    )
    if is_contained and not config.shows_hosts("/dev/infiniband"):
        return config.doubting("rdma", "apptainer.conf may bind the devices")
    return config


def same_path_mount(text: str) -> Mount:
    """A lone path is mounted at the same path."""
    return short_mount(text if ":" in text else f"{text}:{text}")


def _variables(options: Options, caller: Mapping[str, str], is_clean: bool) -> dict[str, str]:
    hidden = {*_NOT_PASSED, *",".join(options.values("no-env")).split(",")}
    variables = {} if is_clean else {name: value for name, value in caller.items() if name not in hidden}
    for prefix in (f"{each}ENV_" for each in _PREFIXES):
        variables.update({name[len(prefix) :]: value for name, value in caller.items() if name.startswith(prefix)})
    for path in options.values("env-file"):
        variables.update({name: re.sub(r"\$.*", UNKNOWN, value) for name, value in read_dotenv(path).items()})
    for entries in options.values("env"):
        # Commas part the entries only where there are several.
        pairs = re.split(r",(?=\"?\w+=)", entries) if entries.count("=") > 1 else [entries]
        variables.update(pair.strip('"').partition("=")[::2] for pair in pairs)
    return variables
