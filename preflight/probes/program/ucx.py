"""The UCX that the job could load, and its config files."""

from __future__ import annotations

import contextlib
import ctypes
import os

from preflight.facts import Absent, Fact, known
from preflight.facts.node import HugePages
from preflight.facts.software import Ucx, UcxFiles
from preflight.probes import CONTAINER, IMAGE, Probing, probe
from preflight.probes.loader import Loader
from preflight.probes.program.config_files import read_config
from preflight.probes.root import Root


def find_ucx(root: Root, loader: Loader) -> Fact[Ucx]:
    # Programs of a prefix on PATH, such as conda's or HPC-X's, find its library through their RPATH.
    folders = os.get_exec_path(loader.variables)
    prefixes = [os.path.dirname(folder) for folder in folders if os.path.isfile(f"{folder}/ucx_info")]
    found = loader.find("libucp.so.0", wheels=[f"{prefix}/lib" for prefix in prefixes[:1]])
    found = found or loader.find(root.path("/opt/hpcx/ucx/lib/libucp.so.0"))
    return Ucx(found.path, None) if found else Absent("no UCX was found")


@probe("ucx", IMAGE, child="UCX")
def read_ucx(
    root: Root, loader: Loader, ucx_files: UcxFiles, hugepages: Fact[HugePages], probing: Probing
) -> Fact[Ucx]:
    """Only the loaded library tells its version, so that is left unless something depends on it."""
    ucx, is_set = find_ucx(root, loader), any(name.startswith("UCX_") for name in loader.variables)
    is_set = is_set or any("UCX_NET_DEVICES" in line for file in ucx_files.files for line in file.lines)
    if not (isinstance(ucx, Ucx) and (is_set or probing.thorough or getattr(hugepages, "available", False))):
        return ucx
    numbers = [ctypes.c_uint() for _ in range(3)]
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(ucx.path).ucp_get_version(*map(ctypes.byref, numbers))
        return ucx._replace(version=tuple(number.value for number in numbers))
    return ucx


@probe("ucx_files", CONTAINER, child="UCX")
def read_ucx_files(root: Root, loader: Loader) -> UcxFiles:
    ucx = known(find_ucx(root, loader))
    beside = os.path.normpath(f"{os.path.dirname(ucx.path)}/../etc/ucx") if ucx else None
    is_system = ucx is None or ucx.path.startswith(("/usr/lib", "/lib"))
    variables = loader.variables
    folders = ("/etc/ucx" if is_system else None, beside, variables.get("HOME"), variables.get("UCX_CONFIG_DIR"), ".")
    paths = (os.path.abspath(f"{folder}/ucx.conf") for folder in folders if folder)
    return UcxFiles(tuple(filter(None, (read_config(root, path, r"UCX_|^\s*(\[|CPU )") for path in paths))))
