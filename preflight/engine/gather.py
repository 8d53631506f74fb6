"""Takes the snapshot: which probes run, where, and for how long."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from preflight.facts import Absent, Fact, Failed, known
from preflight.facts.gpu import Cuda, GpuKernel, Pci
from preflight.facts.job import Job
from preflight.facts.node import Environment, HugePages
from preflight.facts.site import Policy
from preflight.facts.snapshot import Snapshot
from preflight.facts.software import Ucx
from preflight.predict import nccl_settings
from preflight.predict.gloo import gloo
from preflight.predict.nccl_sockets import sockets
from preflight.probes.loader import Loader
from preflight.probes.network import reach
from preflight.probes.network.interfaces import read_network
from preflight.probes.node import hugepages, pci, site
from preflight.probes.node import machine as node
from preflight.probes.node.cgroup import read_cgroup
from preflight.probes.node.environment import read_environment
from preflight.probes.node.kernel_log import read_hardware_log, read_kernel_log
from preflight.probes.nvidia import cuda, nvml
from preflight.probes.nvidia import kernel as gpu_kernel
from preflight.probes.program import nccl, ucx
from preflight.probes.program.entry_script import NOT_FOUND, read_entry_script
from preflight.probes.program.jit import read_jit
from preflight.probes.program.python import read_python
from preflight.probes.program.torch import read_torch, read_wheels
from preflight.probes.rdma.devices import has_rdma_class, read_counters, read_rdma
from preflight.probes.root import Root
from preflight.system.children import Children, Steps, attempt

_SECONDS = 10.0
# Eight GPUs without persistence mode are started one after another, by NVML and by CUDA.
_DRIVER_SECONDS = 90.0
# long enough for two lost SYNs, and for ARP to give up
_CONNECT_SECONDS = 4.0
_NOT_DEEP = Absent("only with --deep")


class Probing(NamedTuple):
    timeout: float | None = None
    deep: bool = False
    # also what this job has no use for, since the snapshot may be judged for another
    thorough: bool = False
    # the most that a connection may take, where the caller has a deadline of its own
    patience: float = _CONNECT_SECONDS
    policy: Policy = Policy()
    # the site's shell lines, by name
    commands: Mapping[str, str] = {}
    counters: bool = False


def gather(
    job: Job,
    variables: Mapping[str, str],
    probing: Probing,
    root: Root | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> Snapshot:
    """`meanwhile` is work for this process while the children do theirs."""
    root = root or Root()
    seconds, driver_seconds = probing.timeout or _SECONDS, probing.timeout or _DRIVER_SECONDS
    loader = Loader(root, variables)
    environment = read_environment(variables)
    pool = attempt(hugepages.read_hugepages, root)
    has_pool = isinstance(pool, HugePages) and pool.available > 0
    network = attempt(read_network)
    facts: dict[str, Any] = {"environment": environment, "hugepages": pool, "network": network}
    facts["kernels"] = facts["copies"] = _NOT_DEEP

    with Children() as children:
        children.start("software", _software(job, root, loader, environment, network), seconds)
        for name, library, probe in (("NVML", nvml.LIBRARY, nvml.read_nvml), ("CUDA", cuda.LIBRARY, cuda.read_cuda)):
            # Python's own start has searched our library path already, so looking there cannot hang.
            if loader.is_ours and attempt(loader.find, library) is None:
                facts[name.lower()] = attempt(probe, loader)
            else:
                children.start(name, {name.lower(): _as_job(variables, probe, loader)}, driver_seconds)
        children.start("GPU devices", _gpu_devices(root, loader), seconds)
        if has_rdma_class(root):
            children.start("RDMA", _rdma(root, loader), seconds)
        else:
            facts["rdma"] = facts["verbs"] = attempt(read_rdma, root)
        children.start("UCX", _ucx(root, loader, environment, has_pool or probing.thorough), seconds)
        children.start("host name", _own_name(job, environment, network), seconds)
        _ask_the_network(children, job, seconds, min(_CONNECT_SECONDS, 0.6 * seconds, probing.patience))
        _ask_for_the_site(children, root, variables, probing, seconds)
        if has_pool:
            children.start("huge page", {"huge_touch": lambda _: hugepages.touch_hugepages(pool)}, seconds)
        else:
            facts["huge_touch"] = pool if isinstance(pool, Failed) else Absent("no huge page is free")
        if job.nnodes > 1 or probing.thorough:
            children.start("netlink", _netlink(job, root), seconds)
        else:
            facts["routing"] = facts["firewall"] = Failed("not probed for a single-node job")

        facts.update(_in_process(root, variables, pool))
        meanwhile()
        facts.update(children.collect())
        if probing.deep:
            facts.update(_work_the_gpus(children, facts, variables, driver_seconds))

    if facts.get("entry_script") == NOT_FOUND:
        # A word that names no file may be a secret.
        job = job._replace(entry_script=None)
    ports = {str(job.master_port): facts.pop("port")} if job.master_port else {}
    paths, folders, commands = (_answers(facts, question) for question in ("path ", "folder ", "command "))
    return Snapshot(
        time.time(), job, policy=probing.policy, paths=paths, ports=ports, folders=folders, commands=commands, **facts
    )


def _answers(facts: dict[str, Any], question: str) -> dict[str, Any]:
    return {name.removeprefix(question): facts.pop(name) for name in sorted(facts) if name.startswith(question)}


def _in_process(root: Root, variables: Mapping[str, str], pool: Fact[HugePages]) -> dict[str, Any]:
    return {
        "machine": attempt(node.read_machine, root),
        "runtime": attempt(node.read_runtime, root, {**os.environ, **variables}),
        "process": attempt(node.read_process, root),
        "limits": attempt(node.read_limits),
        "cgroup": attempt(read_cgroup, root, pool.page_size if isinstance(pool, HugePages) else None),
    }


def _as_job(
    variables: Mapping[str, str], probe: Callable[..., object], *arguments: object
) -> Callable[[object], object]:
    """A step that runs with the job's variables, for a library that reads them itself."""

    def step(_: object) -> object:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in variables.items() if name and os.environ.get(name) != value})
        return probe(*arguments)

    return step


def _given(fact: Fact[Any], probe: Callable[..., object], *arguments: object) -> object:
    """Probe with an earlier fact, or pass on why there is none."""
    return fact if isinstance(fact, (Absent, Failed)) else probe(fact, *arguments)


def _software(job: Job, root: Root, loader: Loader, environment: Environment, network: Any) -> Steps:
    def version(facts: dict[str, Any]) -> nccl_settings.NcclVersion:
        return nccl_settings.nccl_version(facts["nccl_library"])

    def settings(facts: dict[str, Any]) -> object:
        return _given(facts["nccl_files"], lambda files: nccl_settings.settings(environment, files, version(facts)))

    def bootstrap(facts: dict[str, Any]) -> object:
        found = _given(network, lambda _: settings(facts))
        chosen = _given(found, lambda values: sockets(network, values, version(facts), facts["nccl_targets"]))
        return _given(chosen, lambda each: each.bootstrap)

    return {
        "nccl_files": lambda _: nccl.read_nccl_files(root, loader.variables),
        # A wrapper such as pyenv's takes longer than all the rest, which only a GPU node repays.
        "python": lambda _: read_python(job, loader.variables, may_run_wrapper=root.exists("/dev/nvidiactl")),
        "torch": lambda facts: _given(facts["python"], read_torch),
        "wheels": lambda facts: _given(facts["python"], read_wheels, facts["torch"], loader),
        "nccl_library": lambda facts: nccl.read_nccl_library(facts["python"], facts["torch"], loader),
        "net_plugin": lambda facts: _given(settings(facts), nccl.read_net_plugin, version(facts).number, loader),
        "entry_script": lambda _: read_entry_script(job.entry_script, loader.variables),
        "jit": lambda facts: _given(facts["entry_script"], read_jit, root, loader.variables),
        "nccl_targets": lambda facts: _given(settings(facts), nccl.read_nccl_targets, root),
        "nccl_loop": lambda facts: _given(bootstrap(facts), lambda chosen: _loop(job, chosen and chosen.ip)),
    }


def _gpu_devices(root: Root, loader: Loader) -> Steps:
    def kernel_log(facts: dict[str, Any]) -> object:
        kernel, bus = facts["gpu_kernel"], facts["pci"]
        has_driver = isinstance(kernel, GpuKernel) and bool(kernel.module_version or kernel.nodes)
        if has_driver or (isinstance(bus, Pci) and bus.gpus) or loader.find(nvml.LIBRARY):
            return read_kernel_log(root)
        return Absent("no NVIDIA GPU")

    return {
        "gpu_kernel": lambda _: gpu_kernel.read_gpu_kernel(root),
        "pci": lambda _: pci.read_pci(root),
        "kernel_log": kernel_log,
    }


def _rdma(root: Root, loader: Loader) -> Steps:
    def verbs(_: object) -> object:
        from preflight.probes.rdma.verbs import read_verbs

        return _as_job(loader.variables, read_verbs, loader)(None)

    return {"rdma": lambda _: read_rdma(root), "verbs": lambda facts: _given(facts["rdma"], verbs)}


def _ucx(root: Root, loader: Loader, environment: Environment, needs_version: bool) -> Steps:
    def library(facts: dict[str, Any]) -> object:
        found = ucx.find_ucx(root, loader)
        is_set = any(name.startswith("UCX_") for name in environment.variables)
        is_set = is_set or any("UCX_NET_DEVICES" in line for file in facts["ucx_files"].files for line in file.lines)
        return ucx.with_version(found) if isinstance(found, Ucx) and (needs_version or is_set) else found

    return {"ucx_files": lambda _: ucx.read_ucx_files(root, known(ucx.find_ucx(root, loader)), loader), "ucx": library}


def _netlink(job: Job, root: Root) -> Steps:
    from preflight.probes.network.firewall import read_firewall
    from preflight.probes.network.routing import read_routing

    return {"firewall": lambda _: read_firewall(root), "routing": lambda _: read_routing(job.master_addr)}


def _endpoints(job: Job) -> list[str]:
    return list(dict.fromkeys(filter(None, (job.master, *job.reach))))


def _loop(job: Job, ip: str | None) -> object:
    """Without a job, preflight connects to nothing at all."""
    has_ranks = job.nnodes > 1 or job.nproc_per_node not in ("1", "auto") or "ranks" not in job.guessed
    return reach.try_loop(ip) if has_ranks else Absent("no job with several ranks was named")


def _own_name(job: Job, environment: Environment, network: Any) -> Steps:
    def gloo_loop(facts: dict[str, Any]) -> object:
        chosen = _given(network, lambda _: gloo(environment, network, facts["own_name"]))
        return _given(chosen, lambda each: _loop(job, next(iter(each.ips), None)))

    is_published = job.nnodes > 1 and job.rendezvous == "c10d" and not job.local_addr
    return {"own_name": lambda _: reach.read_own_name(is_published), "gloo_loop": gloo_loop}


def _ask_the_network(children: Children, job: Job, seconds: float, wait: float) -> None:
    def ask(endpoint: str) -> None:
        children.start(endpoint, {f"path {endpoint}": lambda _: reach.try_path(endpoint, wait)}, seconds)

    for endpoint in _endpoints(job):
        ask(endpoint)
    if port := job.master_port:
        children.start("master port", {"port": lambda _: reach.read_port(port)}, seconds)


def _ask_for_the_site(
    children: Children, root: Root, variables: Mapping[str, str], probing: Probing, seconds: float
) -> None:
    def step(probe: Callable[..., object], *arguments: object) -> Callable[[object], object]:
        return lambda _: probe(*arguments)

    require = probing.policy.require
    named = dict.fromkeys((*require.mounts, *require.writable, *require.folders))
    steps = {
        "shm": step(node.read_shm, root),
        "clock": step(site.read_clock),
        "hardware_log": step(read_hardware_log, root),
        "services": step(site.read_services, root, require),
        **{
            f"folder {path}": step(site.read_folder, path)
            for path in site.usual_folders(variables)
            if path not in named
        },
    }
    children.start("node", steps, seconds)
    # A child each, so that one dead file server does not hide the others.
    for path in named:
        children.start(path, {f"folder {path}": step(site.read_folder, path, path in require.writable)}, seconds)
    for name, line in probing.commands.items():
        children.start(f"{name} command", {f"command {name}": step(site.run_command, line)}, seconds)
    if probing.counters:
        children.start("RDMA counters", {"counters": step(read_counters, root)}, seconds)


def _work_the_gpus(
    children: Children, facts: dict[str, Any], variables: Mapping[str, str], seconds: float
) -> dict[str, Any]:
    """After the other probes, so that its contexts do not count as another process's memory."""
    from preflight.probes.nvidia.cuda_work import Workbench

    started = facts["cuda"]
    if not (isinstance(started, Cuda) and started.devices) or getattr(facts["nvml"], "hung", False):
        return dict.fromkeys(("kernels", "copies"), Absent("CUDA offers no device"))
    benches: list[Workbench] = []

    def kernels() -> object:
        benches.append(Workbench(started))
        return benches[0].run_kernels()

    steps = {"kernels": _as_job(variables, kernels), "copies": lambda _: benches[0].copy_between_pairs()}
    children.start("GPU work", steps, seconds)
    return children.collect()
