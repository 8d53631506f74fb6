"""What a job needs to build code while it runs, looked for where torch, Triton and DeepSpeed look."""

from __future__ import annotations

import contextlib
import glob
import mmap
import os
import re
import time
from collections.abc import Iterable, Mapping

from preflight.facts import known
from preflight.facts.building import Habits, Toolchain, Toolkit
from preflight.facts.program import Imports
from preflight.facts.software import NETWORK_FILE_SYSTEMS, Python, Torch
from preflight.probes.node.mounts import file_system_of
from preflight.probes.program.building import caches
from preflight.probes.program.python import which
from preflight.probes.program.torch import read_torch
from preflight.probes.root import Root
from preflight.text import dotted

_FILES = Root()
# torch's CUDA headers include these.
_LIBRARY_HEADERS = ("cusparse.h", "cublas_v2.h", "cusolverDn.h")
# DeepSpeed's largest extensions take some minutes.
_LONGEST_BUILD_SECONDS = 900


def find_toolchain(
    habits: Habits, imports: Imports, python: Python, variables: Mapping[str, str], root: Root
) -> Toolchain:
    beside, torch = os.path.dirname(python.executable), known(read_torch(python))
    homes = re.findall(r"(?m)^home\s*=\s*(.*\S)", _FILES.text(f"{beside}/../pyvenv.cfg"))
    prefixes = map(os.path.dirname, (os.path.dirname(os.path.realpath(python.executable)), *homes))
    version = dotted(imports.python_version[:2])
    includes = [each for prefix in prefixes for each in glob.glob(f"{glob.escape(prefix)}/include/python{version}*")]
    # as in CXX="ccache g++"
    compiler = (variables.get("CXX", "").split() or ["c++"])[0]
    uses_cuda = habits.cuda_sources or (habits.deepspeed and variables.get("DS_ACCELERATOR", "cuda") == "cuda")
    deepspeed = imports.packages.get("deepspeed")
    locks = _locks(habits, torch, version, variables) if torch else []
    return Toolchain(
        _has_header("Python.h", includes, variables),
        compiler,
        bool(which(compiler, variables)),
        bool(which("ninja", variables)),
        beside if which(f"{beside}/ninja", variables) else "",
        _toolkit(torch.cuda, variables) if torch and torch.cuda and uses_cuda else None,
        bool(deepspeed and glob.glob(f"{glob.escape(deepspeed.path)}/ops/*/*.so")),
        tuple(lock for lock in locks if not _may_be_held(lock, root)),
    )


def _has_header(name: str, folders: Iterable[str], variables: Mapping[str, str]) -> bool:
    listed = ":".join(variables.get(each, "") for each in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"))
    return any(os.path.isfile(f"{folder}/{name}") for folder in (*folders, *listed.split(":"), "/usr/include"))


def _toolkit(cuda: str, variables: Mapping[str, str]) -> Toolkit:
    """As `_find_cuda_home` in torch's cpp_extension.py."""
    nvcc = which("nvcc", variables)
    usual = os.path.dirname(os.path.dirname(nvcc)) if nvcc else "/usr/local/cuda" * os.path.exists("/usr/local/cuda")
    home = variables.get("CUDA_HOME") or variables.get("CUDA_PATH") or usual
    has_nvcc = bool(home and which(f"{home}/bin/nvcc", variables))
    includes = [f"{home}/include", *glob.glob(f"{glob.escape(home)}/targets/*/include")]
    # Where not even the compiler's own headers are in sight, the toolkit is laid out in another way.
    is_plain = any(os.path.isfile(f"{folder}/crt/host_config.h") for folder in includes)
    others = sorted(glob.glob(f"/usr/local/cuda-{cuda.partition('.')[0]}.*/bin/nvcc"))
    return Toolkit(
        home,
        has_nvcc,
        _toolkit_version(home) if has_nvcc else "",
        tuple(name for name in _LIBRARY_HEADERS if is_plain and not _has_header(name, includes, variables)),
        others[-1].removesuffix("/bin/nvcc") if others else "",
        variables.get("DS_SKIP_CUDA_CHECK") == "1",
    )


def _toolkit_version(home: str) -> str:
    """What `nvcc -V` would print, or else what the headers say, since nvcc may be a script that starts the real one."""
    with contextlib.suppress(OSError, ValueError), open(f"{home}/bin/nvcc", "rb") as file:
        if found := re.search(rb"release ([0-9]+\.[0-9]+), V", mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)):
            return found[1].decode()
    number = re.search(r"#define CUDA_VERSION ([0-9]+)0([0-9])0\b", _FILES.text(f"{home}/include/cuda.h"))
    return f"{number[1]}.{number[2]}" if number else ""


def _locks(habits: Habits, torch: Torch, python_version: str, variables: Mapping[str, str]) -> list[str]:
    """In the folders of `_get_build_directory` in torch's cpp_extension.py."""
    folder = caches(variables)["TORCH_EXTENSIONS_DIR"]
    if not variables.get("TORCH_EXTENSIONS_DIR"):
        folder += f"/py{python_version}_{f'cu{torch.cuda}' if torch.cuda else 'cpu'}".replace(".", "")
    names = _FILES.names(folder) if habits.deepspeed or "" in habits.extensions else habits.extensions
    locks = [path for name in names if os.path.isfile(path := os.path.realpath(f"{folder}/{name}/lock"))]
    # filelock's locks end with the process that holds them.
    is_harmless = locks and "FileLock" in _FILES.text(f"{torch.path}/utils/cpp_extension.py", 1 << 20)
    return [] if is_harmless else locks


def _may_be_held(lock: str, root: Root) -> bool:
    """The builder keeps it open. One on another node, or of another user, shows only in the lock's age."""
    status = os.stat(lock)
    is_in_sight = os.geteuid() in (0, status.st_uid) and not file_system_of(lock, root).startswith(NETWORK_FILE_SYSTEMS)
    if not is_in_sight and time.time() - status.st_mtime < _LONGEST_BUILD_SECONDS:
        return True
    for descriptor in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(descriptor) == lock:
                return True
    return False
