"""UCX's effective settings, its transports, and when it asks for huge pages."""

from __future__ import annotations

import re

from preflight.facts.node import Environment
from preflight.facts.software import UcxFiles
from preflight.predict.nccl_settings import Setting, Settings
from preflight.text import MIB

# The first receive pool of a worker's sysv transport, rounded up to 2 MiB pages.
WORKER_HUGE_BYTES = 6 * MIB
# Until here other pools take huge pages too, and no variable stops them.
SYSV_ONLY_SINCE = (1, 16)
CAPABILITY_NEEDED_SINCE = (1, 21)

_RC, _UD = {"rc_mlx5", "rc_verbs"}, {"ud_mlx5", "ud_verbs"}
_MM = {"posix", "sysv", "xpmem"}
_ALIASES = {
    "mm": _MM,
    "sm": _MM | {"knem", "cma"},
    "shm": _MM | {"knem", "cma"},
    "rc": _RC,
    "rc_x": {"rc_mlx5"},
    "rc_v": {"rc_verbs"},
    "ud": _UD,
    "ud_x": {"ud_mlx5"},
    "ud_v": {"ud_verbs"},
    "dc": {"dc_mlx5"},
    "dc_x": {"dc_mlx5"},
    "gga": {"gga_mlx5"},
    "ib": _RC | _UD | {"dc_mlx5", "gga_mlx5", "srd", "rc_gda"},
    "cuda": {"cuda_copy", "cuda_ipc", "gdr_copy"},
    "rocm": {"rocm_copy", "rocm_ipc", "rocm_gdr"},
    "ze": {"ze_copy", "ze_ipc", "ze_gdr"},
    "gaudi": {"gaudi_gdr"},
    "ugni": {"ugni_smsg", "ugni_udt", "ugni_rdma"},
}
RDMA_TRANSPORTS = _ALIASES["ib"]
TRANSPORTS = {"self", "tcp"}.union(*_ALIASES.values())
TRANSPORT_NAMES = TRANSPORTS | set(_ALIASES) | {"all"}

# What people set. UCX has over a thousand names, which differ by build and lie close together,
# so a slip is looked for only near these.
COMMON_NAMES = frozenset(
    "UCX_" + suffix
    for suffix in """
    TLS NET_DEVICES LOG_LEVEL LOG_FILE MEMTYPE_CACHE RNDV_THRESH RNDV_SCHEME ZCOPY_THRESH BCOPY_THRESH MAX_RNDV_RAILS
    MAX_EAGER_RAILS SOCKADDR_TLS_PRIORITY WARN_UNUSED_ENV_VARS HANDLE_ERRORS ERROR_SIGNALS PROTO_ENABLE
    PROTO_INFO UNIFIED_MODE MEM_EVENTS ALLOC_PRIO SYSV_HUGETLB_MODE POSIX_HUGETLB_MODE MM_HUGETLB_MODE
    POSIX_USE_PROC_LINK IB_GID_INDEX IB_GPU_DIRECT_RDMA IB_PCI_RELAXED_ORDERING IB_TRAFFIC_CLASS
    IB_ADDR_TYPE TCP_PORT_RANGE TCP_CM_REUSEADDR CONFIG_DIR MODULE_DIR
    """.split()
)
# Transports that take the same options as UCX_IB_*, under a prefix as short.
_SIBLING_PREFIXES = ("UCX_RC_", "UCX_UD_", "UCX_DC_", "UCX_SRD_", "UCX_GGA_", "UCX_SM_")


def ucx_settings(environment: Environment, ucx_files: UcxFiles) -> Settings:
    found = Settings()
    for file in ucx_files.files:
        is_conditional = False
        for number, line in enumerate(file.lines, 1):
            line = line.lstrip("\ufeff").strip()
            # A section that holds anything but variables applies only to some processors.
            is_conditional = not line.startswith("[") and (is_conditional or line.startswith("CPU "))
            entry = re.fullmatch(r"(UCX_\w+)\s*[=:]\s*(.*?)(\s+;.*)?", line)
            if entry and not is_conditional:
                found[entry[1]] = Setting(entry[1], entry[2], f"{file.path}:{number}")
    for name, value in environment.variables.items():
        if name.startswith("UCX_"):
            found[name] = Setting(name, value)
    return found


def is_sibling(name: str) -> bool:
    return name.startswith(_SIBLING_PREFIXES)


def transport_entries(setting: str) -> list[str]:
    return [entry.partition(":")[0] for entry in setting.removeprefix("^").split(",") if entry]


def transports(setting: str | None) -> set[str]:
    """What UCX_TLS leaves enabled."""
    entries = transport_entries(setting or "all")
    if "all" in entries:
        return set(TRANSPORTS)
    named = set().union(*(_ALIASES.get(entry, {entry.lstrip("\\")}) for entry in entries))
    return TRANSPORTS - named if (setting or "").startswith("^") else TRANSPORTS & named


def avoids_huge_pages(settings: Settings, version: tuple[int, ...] | None) -> bool:
    if version is None or version < SYSV_ONLY_SINCE:
        return False
    mode = settings.text("UCX_SYSV_HUGETLB_MODE") or settings.text("UCX_MM_HUGETLB_MODE") or "try"
    return mode.lower() in ("n", "no", "off", "0") or "sysv" not in transports(settings.text("UCX_TLS"))


def selects_device(entry: str, device: str, version: tuple[int, ...] | None) -> bool:
    """One entry of UCX_NET_DEVICES against an interface or device:port. An unknown version allows most."""
    forms = [device]
    if version is None or version >= (1, 21):
        forms.append(device.partition(":")[0])
    ranged = re.fullmatch(r"(.*)\[([0-9]{1,4})-([0-9]{1,4})\](.*)", entry)
    if ranged and (version is None or version >= (1, 22)):
        return any(f"{ranged[1]}{n}{ranged[4]}" in forms for n in range(int(ranged[2]), int(ranged[3]) + 1))
    return entry in forms
