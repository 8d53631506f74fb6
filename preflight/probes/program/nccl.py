"""The NCCL that the job will load, its config files, and what its settings point to."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
from collections.abc import Mapping

from preflight.facts import Absent, Fact, Failed, known
from preflight.facts.software import NcclFiles, NcclLibrary, NcclTargets, NetPlugin, Python, Torch
from preflight.predict.nccl_settings import NcclVersion, Settings
from preflight.predict.nccl_sockets import comm_id_host
from preflight.probes import CONTAINER, IMAGE, TRIED, probe
from preflight.probes.loader import Found, Loader
from preflight.probes.network.reach import look_up
from preflight.probes.program import elf
from preflight.probes.program.config_files import read_config
from preflight.probes.root import Root

_SONAME = "libnccl.so.2"
# Names share their tails with other strings, so none need follow a NUL.
_STRINGS = rb"NCCL version [0-9]+\.[0-9]+\.[0-9]+|NCCL_[A-Z0-9_]+(?=\0)"
_NOT_VARIABLES = r"NCCL_GIN_CONNECTION_.*|.*_INITIALIZER"


@probe("nccl_library", IMAGE, child="software")
def read_nccl_library(python: Fact[Python], torch: Fact[Torch], loader: Loader) -> Fact[NcclLibrary]:
    found = _locate(known(python), known(torch), loader)
    if not found:
        return python if isinstance(python, Failed) else Absent("no NCCL was found")
    strings = set(elf.find_strings(found.path, _STRINGS))
    version = next((text.rpartition(" ")[2] for text in strings if " " in text), None)
    if version is None:
        return (
            Absent("torch was built without NCCL")
            if found.found_by == "torch"
            else Failed(f"{found.path} names no version")
        )
    names = sorted(text for text in strings if " " not in text and not re.fullmatch(_NOT_VARIABLES, text))
    return NcclLibrary(found.path, tuple(map(int, version.split("."))), found.found_by, tuple(names))


def _locate(python: Python | None, torch: Torch | None, loader: Loader) -> Found | None:
    wheels = [f"{site}/nvidia/nccl/lib" for site in python.search_path] if python else []
    consumer = f"{torch.path}/lib/libtorch_cuda.so" if torch else ""
    if not os.path.isfile(consumer):
        return loader.find(_SONAME, wheels=wheels)
    dynamic = elf.read_dynamic(consumer)
    if _SONAME not in dynamic.needed:
        return Found(consumer, "torch")
    return loader.find(_SONAME, dynamic.rpath, dynamic.runpath, wheels)


@probe("nccl_files", CONTAINER, child="software")
def read_nccl_files(root: Root, variables: Mapping[str, str]) -> NcclFiles:
    passwd_home = None
    with contextlib.suppress(KeyError):
        passwd_home = pwd.getpwuid(os.getuid()).pw_dir
    named = variables.get("NCCL_CONF_FILE")
    homes = (None if home is None else f"{home}/.nccl.conf" for home in (passwd_home, variables.get("HOME")))
    paths = (named, *homes, "/etc/nccl.conf")
    return NcclFiles(*(read_config(root, path, "(?i)CCL_") if path else None for path in paths))


@probe("nccl_targets", TRIED, child="software")
def read_nccl_targets(settings: Settings, root: Root) -> NcclTargets:
    paths = filter(None, map(settings.text, ("NCCL_TOPO_FILE", "NCCL_GRAPH_FILE")))
    readable = {path: os.path.isfile(root.path(path)) and os.access(root.path(path), os.R_OK) for path in paths}
    host = comm_id_host(settings.text("NCCL_COMM_ID") or "")
    graph = settings.text("NCCL_GRAPH_FILE") or ""
    devices = re.findall(r'<gpu dev="(\w+)"', root.text(graph, 1 << 20) if readable.get(graph) else "")
    # A graph for several nodes has the node's number above the device's.
    gpus = len({device for device in devices if len(device) <= 4})
    return NcclTargets(readable, {host: look_up(host)} if host else {}, gpus)


@probe("net_plugin", IMAGE, child="software")
def read_net_plugin(settings: Settings, nccl_version: NcclVersion, loader: Loader) -> Fact[NetPlugin]:
    setting, version = settings.text("NCCL_NET_PLUGIN"), nccl_version.number
    names = ["libnccl-net.so"] if setting is None else []
    for entry in filter(None, (setting or "").split(",") if version >= (2, 27, 3) else [setting]):
        names += [entry] if version > (2, 21, 5) else []
        names.append(f"libnccl-net-{entry}.so")
    found = next(filter(None, map(loader.find, names)), None)
    if not found:
        return Absent("no net plugin was found")
    dynamic = elf.read_dynamic(found.path)
    missing = tuple(name for name in dynamic.needed if not loader.find(name, dynamic.rpath, dynamic.runpath))
    marks = " ".join((os.path.realpath(found.path), *dynamic.needed, *elf.find_strings(found.path, rb"IBext|OFI_NCCL")))
    is_ofi = re.search("OFI_NCCL|libfabric|ofi-nccl|net-ofi", marks)
    kind = "ofi" if is_ofi else "hpcx" if re.search("IBext|nccl_rdma_sharp", marks) else "other"
    return NetPlugin(found.path, kind, missing)
