"""Finds the pods in Kubernetes objects, and what each workload says of the job's shape."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from preflight.containers.config import Container
from preflight.containers.readers import kubeflow
from preflight.containers.readers.pods import asks_for_gpus, read_pod
from preflight.containers.readers.templates import Naming, Pod, as_text, combined, copies, count, kind_of, name_of
from preflight.containers.whole_job.cluster_names import ClusterNames
from preflight.containers.whole_job.references import INDEX
from preflight.containers.whole_job.replicas import Replicas
from preflight.syntax.documents import Field
from preflight.syntax.words import UNKNOWN, part_of

_PLAIN = ("Deployment", "ReplicaSet", "DaemonSet", "PodTemplate")
_RUNTIMES = ("ClusterTrainingRuntime", "TrainingRuntime")
_MUTATING = ("PodDefault", "PodPreset", "MutatingWebhookConfiguration", "MutatingAdmissionPolicy", "Assign")
_OF_KUSTOMIZE = ("patches", "components", "replacements", "replicas", "transformers")


def is_object(document: Field) -> bool:
    return isinstance(document.value, dict) and "kind" in document.value


def read_objects(documents: Sequence[Field]) -> Iterator[Container]:
    """They may come from several files. Of two objects with one name, a workload means the one in its own."""
    objects = [each for document in documents for each in _unlisted(document)]
    config_maps = _by_file(objects, ("ConfigMap",), "data")
    runtimes = _by_file(objects, _RUNTIMES, "spec")
    used = {each.at("spec", "runtimeRef", "name").text() for each in objects if kind_of(each) == "TrainJob"}
    changer = next(filter(_changes_pods, objects), None)
    unread = f"the {kind_of(changer)} in {changer.file} may change the pod" if changer else ""
    pods = [
        pod._replace(unread=pod.unread or unread)
        for each in objects
        if not (kind_of(each) in _RUNTIMES and name_of(each) in used) and not _changes_pods(each)
        for pod in _pods(each, runtimes[each.file], config_maps[each.file])
    ]
    names = ClusterNames(pods, [each for each in objects if kind_of(each) == "Service"])
    for pod in pods:
        naming = pod.naming
        replicas = Replicas(
            pod.label,
            naming.replicas,
            naming.counted_by,
            partial(names.look_up, pod),
            pod.namespace,
            naming.is_whole,
            naming.rank_advice,
            naming.master,
            naming.bounds[-1] if naming.bounds else None,
        )
        # What an unknown operator makes of its pods cannot be told.
        is_judged = naming.is_known or naming.is_whole
        for config in read_pod(pod, config_maps[pod.resource.file]):
            yield config._replace(replicas=replicas if is_judged else None)


def _by_file(objects: Sequence[Field], kinds: Sequence[str], key: str) -> dict[str, ChainMap[str, Field]]:
    anywhere: dict[str, Field] = {}
    found = {each.file: ChainMap({}, anywhere) for each in objects}
    for each in objects:
        if kind_of(each) in kinds:
            found[each.file][name_of(each)] = anywhere[name_of(each)] = each.at(key)
    return found


def _changes_pods(resource: Field) -> bool:
    if kind_of(resource) == "Kustomization":
        return any(key.startswith(_OF_KUSTOMIZE) for key in resource.entries())
    if kind_of(resource) in ("ClusterPolicy", "Policy"):
        return any(rule.at("mutate").value for rule in resource.at("spec", "rules").items())
    return kind_of(resource) in _MUTATING


def _unlisted(document: Field) -> Iterator[Field]:
    if not kind_of(document).endswith("List"):
        yield document
        return
    for item in document.at("items").items():
        # The API's own lists leave out each item's kind.
        yield item if kind_of(item) else item._replace(value={**(item.value or {}), "kind": kind_of(document)[:-4]})


def _pods(resource: Field, runtimes: Mapping[str, Field], config_maps: Mapping[str, Field]) -> Iterator[Pod]:
    kind, name = kind_of(resource), name_of(resource)
    if kind == "Pod":
        yield Pod(resource, resource, naming=Naming(stem=resource.at("spec", "hostname").text()))
    elif kind == "Job" and resource.at("spec", "tasks").value:
        yield from _as_one_job(_volcano_tasks(resource))
    elif kind == "Job":
        yield _job(resource, resource.at("spec"), name)
    elif kind == "CronJob" and not resource.at("spec", "jobTemplate", "spec", "tasks").value:
        yield _job(resource, resource.at("spec", "jobTemplate", "spec"), "")
    elif kind == "StatefulSet":
        yield _stateful_set(resource)
    elif kind in _PLAIN:
        spec = resource if kind == "PodTemplate" else resource.at("spec")
        naming = copies(spec.at("replicas"))
        naming = naming._replace(
            replicas=None if kind == "DaemonSet" else naming.replicas,
            stem=spec.at("template", "spec", "hostname").text(),
            unnamed="Use a StatefulSet or an Indexed Job, whose pods are numbered.",
        )
        yield Pod(spec.at("template"), resource, count(spec.at("replicas")), naming, is_one_job=False)
    elif kind == "JobSet":
        yield from _as_one_job(_job_set(resource))
    elif kind == "LeaderWorkerSet":
        yield from _leader_and_workers(resource)
    elif kind in kubeflow.REPLICA_SPECS:
        yield from kubeflow.replica_roles(resource, kind)
    elif kind == "MPIJob":
        yield kubeflow.mpi_workers(resource, config_maps)
    elif kind == "TrainJob":
        yield kubeflow.train_job(resource, runtimes)
    else:
        yield from _of_an_operator(resource)


def _job(resource: Field, spec: Field, name: str, default_mode: str = "") -> Pod:
    parallel, completions = copies(spec.at("parallelism")), copies(spec.at("completions"))
    has_completions = spec.at("completions").value is not None
    nodes = combined([parallel.replicas] + [completions.replicas] * has_completions, min)
    naming = completions if has_completions and nodes != parallel.replicas else parallel
    if has_completions and completions.replicas == parallel.replicas:
        naming = naming._replace(counted_by=part_of(naming.counted_by, "parallelism` and `completions"))
    labels = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), name or UNKNOWN)
    labels |= dict.fromkeys(("controller-uid", "batch.kubernetes.io/controller-uid"), UNKNOWN)
    naming = naming._replace(replicas=nodes, labels=labels)
    mode = spec.at("completionMode").text() or default_mode
    if mode == "Indexed" or "$" in mode:
        naming = naming._replace(
            stem=name,
            bounds=(completions.replicas if has_completions else nodes,),
            labels={**labels, "batch.kubernetes.io/job-completion-index": UNKNOWN},
            variables={INDEX: UNKNOWN},
            is_whole=has_completions and completions.replicas != 1,
            rank_advice=f"Take the node rank from the pod's index: $({INDEX}).",
        )
    else:
        advice = "Set `completionMode: Indexed` in the Job's spec, with as many `completions` as pods."
        naming = naming._replace(stem=spec.at("template", "spec", "hostname").text(), unnamed=advice)
    pod = Pod(spec.at("template"), resource, nodes, naming)
    # Other replicas are as likely to be servers, or the runs of a sweep, that never meet.
    return pod._replace(is_one_job=mode == "Indexed" and bool(pod.subdomain))


def _stateful_set(resource: Field) -> Pod:
    spec = resource.at("spec")
    naming = copies(spec.at("replicas"))
    naming = naming._replace(
        stem=name_of(resource),
        bounds=(None if spec.at("ordinals").value else naming.replicas,),
        subdomain=spec.at("serviceName").text(),
        subdomain_key="`serviceName: {}` in the StatefulSet's spec",
        labels=dict.fromkeys(("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"), UNKNOWN),
        is_whole=naming.replicas != 1,
        rank_advice="Take the node rank from the pod's label apps.kubernetes.io/pod-index, with a `fieldRef`.",
    )
    return Pod(spec.at("template"), resource, naming.replicas, naming, is_one_job=False)


def _job_set(resource: Field) -> Iterator[Pod]:
    name, network = name_of(resource), resource.at("spec", "network")
    has_names = network.at("enableDNSHostnames").text().lower() != "false"
    for job in resource.at("spec", "replicatedJobs").items():
        role, jobs = job.at("name").text(), copies(job.at("replicas"))
        pod = _job(resource, job.at("template", "spec"), "", "Indexed")
        naming = pod.naming
        nodes = combined([jobs.replicas, pod.nodes], lambda counts: counts[0] * counts[1])
        if naming.bounds:
            naming = naming._replace(stem=f"{name}-{role}", bounds=(jobs.replicas, *naming.bounds))
        if naming.bounds[1:] == (1,):
            # Each of its Jobs counts from 0.
            advice = "Take the node rank from the pod's label jobset.sigs.k8s.io/job-index, with a `fieldRef`."
            naming = naming._replace(variables={INDEX: "0"}, counted_by=jobs.counted_by, rank_advice=advice)
        if has_names:
            naming = naming._replace(subdomain=network.at("subdomain").text() or name or "$", services="headless")
        else:
            naming = naming._replace(subdomain_key="`enableDNSHostnames: true` in the JobSet's `network`")
        naming = naming._replace(replicas=nodes, is_whole=True)
        yield pod._replace(nodes=nodes, naming=naming, role=role, is_one_job=True)


def _leader_and_workers(resource: Field) -> Iterator[Pod]:
    """One group stands for all."""
    name, group = name_of(resource), resource.at("spec", "leaderWorkerTemplate")
    size, has_leader = copies(group.at("size")), group.at("leaderTemplate").value is not None
    is_unique = resource.at("spec", "networkConfig", "subdomainPolicy").text() == "UniquePerReplica"
    subdomain = name + "-0" * is_unique
    master = f"{name}-0.{subdomain}"
    workers = combined([size.replicas, -has_leader])
    for role, replicas, bounds in (("leader", 1, (None,)), ("worker", workers, (None, None))):
        variables = {"LWS_LEADER_ADDRESS": master, "LWS_GROUP_SIZE": as_text(size.replicas)}
        naming = size._replace(
            replicas=replicas,
            stem=name,
            bounds=bounds,
            subdomain=subdomain,
            services="headless",
            first_variables={**variables, "LWS_WORKER_INDEX": "0" if role == "leader" else UNKNOWN},
            is_whole=True,
            rank_advice="Take the node rank from the pod's index: $(LWS_WORKER_INDEX).",
            master=master * (size.replicas != 1),
        )
        yield Pod(group.at(f"{role}Template"), resource, size.replicas, naming, role=role)


def _volcano_tasks(resource: Field) -> Iterator[Pod]:
    """Its plugins give the pods their names, and variables that are not followed here."""
    name, spec = name_of(resource), resource.at("spec")
    plugins = spec.at("plugins").entries()
    # The webhook adds `svc` to these.
    has_names = bool({"svc", "pytorch", "tensorflow", "mpi", "ray"} & plugins.keys())
    for task in spec.at("tasks").items():
        role, pod = task.at("name").text(), task.at("template", "spec")
        naming = copies(task.at("replicas"))
        naming = naming._replace(
            stem=pod.at("hostname").text() or f"{name}-{role}",
            bounds=() if pod.at("hostname").value else (naming.replicas,),
            subdomain=pod.at("subdomain").text() or name * has_names,
            subdomain_key="`plugins: {{svc: []}}` in the Job's spec",
            services="headless" * (has_names and pod.at("subdomain").text() in ("", name)),
            dns_policy="ClusterFirstWithHostNet",
            variables=dict.fromkeys(("VC_TASK_INDEX", "VK_TASK_INDEX") * ("env" in plugins), UNKNOWN),
            is_known=False,
            is_whole=True,
            rank_advice="Take the node rank from $(RANK) of the `pytorch` plugin, or $(VC_TASK_INDEX) of `env`.",
        )
        if "pytorch" in plugins:
            given = dict.fromkeys(("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK"), UNKNOWN)
            naming = naming._replace(variables={**naming.variables, **given})
        yield Pod(task.at("template"), resource, naming.replicas, naming, role=role, is_training=True)


def _of_an_operator(resource: Field) -> Iterator[Pod]:
    """Pod templates look alike in every kind. KubeRay, for one, then adds a /dev/shm of its own."""
    unseen = f"the operator of a {kind_of(resource)} may change its pods"
    waiting = [resource]
    for field in waiting:
        if isinstance(field.value, list):
            waiting += field.items()
        elif isinstance(field.value, dict) and _is_template(field.value.get("template")):
            key, nodes = field.path.rpartition(".")[2], count(field.at("replicas"))
            pod = Pod(field.at("template"), resource, nodes, Naming(nodes, is_known=False), key * (key != "spec"))
            yield pod._replace(is_one_job=False, unseen=unseen)
        elif isinstance(field.value, dict):
            waiting += field.entries().values()


def _is_template(value: object) -> bool:
    spec = value.get("spec") if isinstance(value, dict) else None
    return isinstance(spec, dict) and isinstance(spec.get("containers"), list)


def _as_one_job(roles: Iterable[Pod]) -> Iterator[Pod]:
    """A leader and its workers are one job; a driver without GPUs is none of its nodes."""
    pods = list(roles)
    nodes = combined([pod.nodes for pod in pods if asks_for_gpus(pod)])
    return (pod._replace(nodes=nodes) if asks_for_gpus(pod) else pod for pod in pods)
