"""Finds the pods in Kubernetes objects, and what each workload says of the job's shape."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce

from preflight.containers.config import Container
from preflight.containers.readers import units
from preflight.containers.readers.pods import Pod, is_unexpanded, read_pod
from preflight.job.spreaders import passed_in_script
from preflight.syntax.documents import Field
from preflight.syntax.options import boolean
from preflight.syntax.words import UNKNOWN

_PLAIN = ("Job", "StatefulSet", "Deployment", "ReplicaSet", "DaemonSet", "PodTemplate")
_RUNTIMES = ("ClusterTrainingRuntime", "TrainingRuntime")
_OPERATOR_SETS = ("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR")
_TRAINER = "node"
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_TRAIN_JOB_KEYS = """
    runtimeRef trainer initializer labels annotations suspend managedBy activeDeadlineSeconds ttlSecondsAfterFinished
    datasetConfig modelConfig podSpecOverrides podTemplateOverrides runtimePatches
""".split()
_MUTATING = ("PodDefault", "PodPreset", "MutatingWebhookConfiguration", "MutatingAdmissionPolicy", "Assign")
_OF_KUSTOMIZE = ("patches", "components", "replacements", "replicas", "transformers")


def is_object(document: Field) -> bool:
    return isinstance(document.value, dict) and "kind" in document.value


def read_objects(documents: Sequence[Field]) -> Iterator[Container]:
    """They may come from several files. Of two objects with one name, a workload means the one in its own."""
    objects = [each for document in documents for each in _unlisted(document)]
    config_maps = _by_file(objects, ("ConfigMap",), "data")
    runtimes = _by_file(objects, _RUNTIMES, "spec")
    used = {each.at("spec", "runtimeRef", "name").text() for each in objects if _kind(each) == "TrainJob"}
    changer = next(filter(_changes_pods, objects), None)
    unread = f"the {_kind(changer)} in {changer.file} may change the pod" if changer else ""
    for each in objects:
        if not (_kind(each) in _RUNTIMES and _name(each) in used) and not _changes_pods(each):
            for pod in _pods(each, runtimes[each.file]):
                yield from read_pod(pod._replace(unread=pod.unread or unread), config_maps[each.file])


def _by_file(objects: Sequence[Field], kinds: Sequence[str], key: str) -> dict[str, ChainMap[str, Field]]:
    anywhere: dict[str, Field] = {}
    found = {each.file: ChainMap({}, anywhere) for each in objects}
    for each in objects:
        if _kind(each) in kinds:
            found[each.file][_name(each)] = anywhere[_name(each)] = each.at(key)
    return found


def _changes_pods(resource: Field) -> bool:
    if _kind(resource) == "Kustomization":
        return any(key.startswith(_OF_KUSTOMIZE) for key in resource.entries())
    if _kind(resource) in ("ClusterPolicy", "Policy"):
        return any(rule.at("mutate").value for rule in resource.at("spec", "rules").items())
    return _kind(resource) in _MUTATING


def _unlisted(document: Field) -> Iterator[Field]:
    if not _kind(document).endswith("List"):
        yield document
        return
    for item in document.at("items").items():
        # The API's own lists leave out each item's kind.
        yield item if _kind(item) else item._replace(value={**(item.value or {}), "kind": _kind(document)[:-4]})


def _kind(resource: Field) -> str:
    return resource.at("kind").text()


def _name(resource: Field) -> str:
    return resource.at("metadata", "name").text() or resource.at("metadata", "generateName").text()


def _count(field: Field, default: int = 1) -> int | None:
    """None where it is a variable."""
    if is_unexpanded(field):
        return None
    count = field.read(units.natural)
    return default if count is None else count


def _combined(counts: Sequence[int | None], combine: Callable[[list[int]], int] = sum) -> int | None:
    known = [count for count in counts if count is not None]
    return combine(known) if len(known) == len(counts) else None


def _parallel_pods(job: Field) -> int | None:
    limits = [_count(job.at("parallelism"))]
    return _combined(limits + [_count(job.at("completions"))] * (job.at("completions").value is not None), min)


def _can_meet(spec: Field) -> bool:
    """Other replicas are as likely to be servers, or the runs of a sweep, that never meet."""
    return spec.at("completionMode").text() == "Indexed" and bool(spec.at("template", "spec", "subdomain").value)


def _pods(resource: Field, runtimes: Mapping[str, Field]) -> Iterator[Pod]:
    kind = _kind(resource)
    label = f"{kind} {_name(resource)}".strip()
    if kind == "Pod":
        yield Pod(resource, label)
    elif kind == "CronJob":
        job = resource.at("spec", "jobTemplate", "spec")
        yield Pod(job.at("template"), label, _parallel_pods(job), is_one_job=_can_meet(job))
    elif kind in _PLAIN:
        spec = resource if kind == "PodTemplate" else resource.at("spec")
        nodes = _parallel_pods(spec) if kind == "Job" else _count(spec.at("replicas"))
        if spec.at("tasks").value:
            yield from _as_one_job(_roles({each.at("name").text(): each for each in spec.at("tasks").items()}, label))
        else:
            yield Pod(spec.at("template"), label, nodes, is_one_job=_can_meet(spec))
    elif kind == "JobSet":
        yield from _job_set(resource.at("spec"), label)
    elif kind == "LeaderWorkerSet":
        group = resource.at("spec", "leaderWorkerTemplate")
        for role in ("leader", "worker"):
            yield Pod(group.at(f"{role}Template"), label, _count(group.at("size")), role=role)
    elif kind == "PyTorchJob":
        spec = resource.at("spec")
        ranks = spec.at("nprocPerNode").text() or spec.at("elasticPolicy", "nProcPerNode").text()
        roles = list(_roles(spec.at("pytorchReplicaSpecs").entries(), label))
        nodes = _combined([pod.nodes for pod in roles])
        yield from (pod._replace(nodes=nodes, launcher_variables=_torchrun_variables(nodes, ranks)) for pod in roles)
    elif kind == "MPIJob":
        yield _mpi_workers(resource.at("spec"), label)
    elif kind == "TrainJob":
        yield _train_job(resource.at("spec"), label, runtimes)
    else:
        yield from _of_an_operator(resource, label)


def _of_an_operator(resource: Field, label: str) -> Iterator[Pod]:
    """Pod templates look alike in every kind. KubeRay, for one, then adds a /dev/shm of its own."""
    unseen = f"the operator of a {_kind(resource)} may change its pods"
    waiting = [resource]
    for field in waiting:
        if isinstance(field.value, list):
            waiting += field.items()
        elif isinstance(field.value, dict) and _is_template(field.value.get("template")):
            key, nodes = field.path.rpartition(".")[2], _count(field.at("replicas"))
            yield Pod(field.at("template"), label, nodes, role=key * (key != "spec"), is_one_job=False, unseen=unseen)
        elif isinstance(field.value, dict):
            waiting += field.entries().values()


def _is_template(value: object) -> bool:
    spec = value.get("spec") if isinstance(value, dict) else None
    return isinstance(spec, dict) and isinstance(spec.get("containers"), list)


def _roles(roles: dict[str, Field], label: str) -> Iterator[Pod]:
    for name, role in roles.items():
        yield Pod(role.at("template"), label, _count(role.at("replicas")), role=name, is_training=True)


def _job_set(spec: Field, label: str) -> Iterator[Pod]:
    return _as_one_job(
        Pod(
            job.at("template", "spec", "template"),
            label,
            _combined([_count(job.at("replicas")), _parallel_pods(job.at("template", "spec"))], lambda n: n[0] * n[1]),
            role=job.at("name").text(),
        )
        for job in spec.at("replicatedJobs").items()
    )


def _as_one_job(roles: Iterable[Pod]) -> Iterator[Pod]:
    """A leader and its workers are one job; a driver without GPUs is none of its nodes."""
    pods = list(roles)
    nodes = _combined([pod.nodes for pod in pods if pod.asks_for_gpus])
    return (pod._replace(nodes=nodes) if pod.asks_for_gpus else pod for pod in pods)


def _torchrun_variables(nodes: int | None, ranks: str) -> dict[str, str]:
    known = {"PET_NNODES": str(nodes or ""), "PET_NPROC_PER_NODE": "" if "$" in ranks else ranks}
    return {name: known.get(name) or UNKNOWN for name in _OPERATOR_SETS}


def _mpi_workers(spec: Field, label: str) -> Pod:
    """The launcher only runs mpirun, which hands the variables after -x to the workers' ranks."""
    launchers = spec.at("mpiReplicaSpecs", "Launcher", "template", "spec", "containers").items()
    words = " ".join(word for each in launchers for key in ("command", "args") for word in each.at(key).texts()).split()
    worker = spec.at("mpiReplicaSpecs", "Worker")
    counts = [_count(worker.at("replicas")), int(bool(spec.at("runLauncherAsWorker").read(boolean)))]
    return Pod(
        worker.at("template"),
        label,
        _combined(counts),
        role="Worker",
        is_training=True,
        tasks_per_node=_count(spec.at("slotsPerWorker")),
        passed_variables=passed_in_script(words),
    )


def _train_job(spec: Field, label: str, runtimes: Mapping[str, Field]) -> Pod:
    """The pod is its runtime's, with the trainer's fields and each patch laid over it."""
    wanted, trainer, nothing = spec.at("runtimeRef", "name").text(), spec.at("trainer"), spec._replace(value=None)
    runtime = runtimes.get(wanted, nothing)
    jobs = _replicated_jobs(runtime)
    labelled = (name for name, job in jobs.items() if job.at("metadata", "labels", _STEP_LABEL).text() == "trainer")
    role = _TRAINER if _TRAINER in jobs else next(labelled, _TRAINER)
    own = {key: trainer.at(key).value for key in ("command", "args", "env")}
    own["resources"] = trainer.at("resourcesPerNode").value
    patches = [spec._replace(value={"spec": {"containers": [{"name": _TRAINER, **own}]}})]
    patches += _for_job(spec.at("podTemplateOverrides"), role)
    patches += (each._replace(value={"spec": each.value}) for each in _for_job(spec.at("podSpecOverrides"), role))
    strange = [field for key, field in spec.entries().items() if key not in _TRAIN_JOB_KEYS]
    for each in spec.at("runtimePatches").items():
        patches.append(_replicated_jobs(each.at("trainingRuntimeSpec")).get(role, nothing).at("spec", "template"))
        strange += (each.at(key) for key in each.entries() if key not in ("manager", "time", "trainingRuntimeSpec"))
    policy = runtime.at("mlPolicy")
    nodes = _count(trainer.at("numNodes") if trainer.at("numNodes").value else policy.at("numNodes"))
    ranks = trainer.at("numProcPerNode").text() or policy.at("torch", "numProcPerNode").text()
    return Pod(
        reduce(_overlaid, patches, jobs.get(role, nothing).at("spec", "template"))._replace(file=spec.file),
        label,
        nodes,
        is_training=True,
        launcher_variables=_torchrun_variables(nodes, ranks),
        unseen="" if role in jobs else f"the trainer's pod of the runtime {wanted} is not in the files",
        unread=f"preflight does not know what {strange[0].path} does" if strange else "",
    )


def _replicated_jobs(runtime: Field) -> dict[str, Field]:
    jobs = runtime.at("template", "spec", "replicatedJobs").items()
    return {job.at("name").text(): job.at("template") for job in jobs}


def _for_job(overrides: Field, name: str) -> list[Field]:
    return [
        each for each in overrides.items() if name in (job.at("name").text() for job in each.at("targetJobs").items())
    ]


def _overlaid(base: Field, changes: Field) -> Field:
    """Mappings are merged by key and containers by name; other lists of named things grow, and the rest is replaced."""
    merged = {key: each.value for key, each in base.entries().items()}
    for key, change in changes.entries().items():
        if key == "containers":
            named = {each.at("name").text(): each for each in base.at(key).items()}
            for each in change.items():
                name = each.at("name").text()
                named[name] = _overlaid(named.get(name, each._replace(value=None)), each)
            merged[key] = [each.value for each in named.values()]
        elif key in ("env", "volumes", "volumeMounts"):
            merged[key] = [each.value for each in (*base.at(key).items(), *change.items())]
        elif isinstance(change.value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _overlaid(base.at(key), change).value
        elif change.value is not None:
            merged[key] = change.value
    return base._replace(value=merged)
