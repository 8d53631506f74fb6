"""Manifests, Compose files and `inspect` output."""

import json

import pytest
import yaml

from preflight.containers.readers.documents import LARGEST_FILE
from preflight.facts.node import Environment
from preflight.text import GIB
from tests.containers.kit import HOST, POOL, problems
from tests.kit import NO_GPUS, REPOSITORY, hca, hcas, shared

POOLED = HOST._replace(hugepages=POOL)
POD = """\
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  containers:
  - name: logs
    image: shipper
  - name: trainer
    command: [torchrun, --nnodes=2, --nproc-per-node, 8, --rdzv-backend=c10d, "--rdzv-endpoint=n0", train.py]
    env:
    - {name: NCCL_IB_TC, value: "106"}
    - {name: HF_TOKEN, value: hunter2}
    resources:
      limits: {nvidia.com/gpu: "8", memory: 64Gi}
"""
COMPOSE = """\
services:
  db: {image: postgres}
  train:
    command: torchrun --nnodes 2 --nproc-per-node 8 --master-addr n0 train.py
    gpus: all
"""
SPEC = {"containers": [{"name": "node", "resources": {"limits": {"nvidia.com/gpu": 8}}}]}
TEMPLATE = {"template": {"spec": SPEC}}
INDEXED = {"completionMode": "Indexed", "template": {"spec": {"subdomain": "train", **SPEC}}}
WITH_MASTER = {**SPEC["containers"][0], "env": [{"name": "MASTER_ADDR", "value": "train-0"}]}


def merged(base, patch):
    """As kubectl merges a patch: lists of named things by name."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return {**base, **{key: merged(base.get(key), value) for key, value in patch.items()}}
    if isinstance(base, list) and isinstance(patch[0], dict):
        return list(merged(*({each["name"]: each for each in items} for items in (base, patch))).values())
    return patch


def first_fixes(report):
    return [yaml.safe_load(each["fixes"][0]) for each in report["results"] if each["status"] in ("fail", "warn")]


def test_a_pod_is_mended_by_its_own_fixes(container):
    report = container.file(POD, host=POOLED)
    expected = {"shm.size": "fail", "rdma.devices": "fail", "hugepages.usable": "warn", "limits.memlock": "warn"}
    assert problems(report) == expected
    assert report.result("shm.size")["subject"] == "container trainer of Pod train"
    assert "container logs" in report["notes"][0] and '"run", "--"]' in report["notes"][1]
    assert "hunter2" not in json.dumps(report)
    pod = yaml.safe_load(POD)
    for patch in first_fixes(report):
        assert [each["name"] for each in patch["containers"]] == ["trainer"]
        pod["spec"] = merged(pod["spec"], patch)
    assert problems(container.file(yaml.dump(pod), host=POOLED)) == {}


def test_a_service_is_mended_by_its_own_fixes(container):
    report, compose = container.file(COMPOSE), yaml.safe_load(COMPOSE)
    assert set(problems(report)) == {"shm.size", "rdma.devices", "limits.memlock", "net.container"}
    for patch in first_fixes(report):
        compose = merged(compose, patch)
    assert problems(container.file(yaml.dump(compose))) == {}


def test_one_fix_mends_every_setting_of_a_finding(container):
    host = HOST._replace(environment=Environment({"NCCL_IB_TC": "106", "NCCL_IB_SL": "3"}))
    for content, mend in ((POD, lambda pod, patch: {**pod, "spec": merged(pod["spec"], patch)}), (COMPOSE, merged)):
        (fix,) = container.file(content, host=host).result("nccl.host_settings")["fixes"]
        mended = yaml.dump(mend(yaml.safe_load(content), yaml.safe_load(fix)))
        assert "nccl.host_settings" not in problems(container.file(mended, host=host))
    report = container.line("-- docker run -e NCCL_SHM_DISABLE=1 -e NCCL_P2P_DISABLE=1 I", host=host)
    flags = "--env=NCCL_IB_TC=106 --env=NCCL_IB_SL=3"
    assert report.result("nccl.host_settings")["fixes"] == [flags]
    assert [word for word in report["corrected_command"] if "NCCL" in word] == flags.split()


def test_unrequested_huge_pages_matter_only_beside_a_pool(container):
    assert "hugepages-2Mi: 512Mi" in container.file(POD, host=POOLED).result("hugepages.usable")["fixes"][0]
    assert container.file(POD).result("hugepages.usable")["status"] == "skip"
    other_size = POD.replace("memory: 64Gi", "memory: 64Gi, hugepages-1Gi: 2Gi")
    assert "hugepages.usable" in problems(container.file(other_size, host=POOLED))


def test_huge_pages_come_with_the_request_that_the_api_server_demands(container):
    def resources(pod):
        fix = container.file(pod, host=POOLED).result("hugepages.usable")["fixes"][0]
        return yaml.safe_load(fix)["containers"][0]["resources"]

    assert "requests" not in resources(POD)
    assert resources(POD.replace(", memory: 64Gi", ""))["requests"] == {"cpu": 1}


def test_a_variable_is_mended_where_mpirun_sets_it(container):
    launcher = {"template": {"spec": {"containers": [{"args": ["mpirun -x NCCL_SOCKET_IFNAME=ens9 t"]}]}}}
    job = {"kind": "MPIJob", "spec": {"mpiReplicaSpecs": {"Launcher": launcher, "Worker": {"replicas": 2, **TEMPLATE}}}}
    fix = container.file(yaml.dump(job)).result("net.nccl_interface")["fixes"][0]
    assert fix == "After the launcher's `mpirun -x`, write NCCL_SOCKET_IFNAME=eth0"


def test_several_variables_are_mended_where_mpirun_sets_them(container):
    line = "mpirun -x NCCL_P2P_DISABLE=1 -x NCCL_SHM_DISABLE=1 t"
    launcher = {"template": {"spec": {"containers": [{"args": [line]}]}}}
    job = {"kind": "MPIJob", "spec": {"mpiReplicaSpecs": {"Launcher": launcher, "Worker": {"replicas": 2, **TEMPLATE}}}}
    assert container.file(yaml.dump(job)).result("nccl.leftovers")["fixes"][0].count("`mpirun -x`, leave out") == 2


def test_roles_with_the_same_fault_share_one_finding(container):
    roles = {"pytorchReplicaSpecs": {"Master": TEMPLATE, "Worker": TEMPLATE}}
    report = container.file(yaml.dump({"kind": "PyTorchJob", "metadata": {"name": "t"}, "spec": roles}))
    subjects = [each["subject"] for each in report["results"] if each["id"] == "rdma.devices"]
    assert subjects == ["container node of PyTorchJob t (Master, Worker)"]


def test_a_memory_volume_is_charged_to_the_limit(container):
    mounted = POD + "    volumeMounts: [{name: d, mountPath: /dev/shm/}]\n  volumes: [{name: d, emptyDir: {%s}}]"
    tight = container.file(mounted.replace("64Gi", "512Mi") % "medium: Memory, sizeLimit: 8Gi")
    assert "memory: " in tight.result("shm.memory")["fixes"][0] and "shm.size" not in problems(tight)
    assert (
        "{name: d, emptyDir"
        in container.file(mounted % "medium: Memory, sizeLimit: 64M").result("shm.size")["fixes"][0]
    )
    assert "on disk" in container.file(mounted % "")["notes"][0]


@pytest.mark.parametrize(
    ("kind", "spec", "nodes"),
    [
        ("Job", {"parallelism": 5, "completions": 3, **INDEXED}, 3),
        ("CronJob", {"jobTemplate": {"spec": {"parallelism": 2, **INDEXED}}}, 2),
        ("StatefulSet", {"replicas": "4", "template": {"spec": {"containers": [WITH_MASTER]}}}, 4),
        ("JobSet", {"replicatedJobs": [{"replicas": 2, "template": {"spec": {"parallelism": 3, **TEMPLATE}}}]}, 6),
        ("LeaderWorkerSet", {"replicas": 9, "leaderWorkerTemplate": {"size": 2, "workerTemplate": {"spec": SPEC}}}, 2),
        ("PyTorchJob", {"pytorchReplicaSpecs": {"Master": TEMPLATE, "Worker": {"replicas": 3, **TEMPLATE}}}, 4),
        ("MPIJob", {"mpiReplicaSpecs": {"Launcher": TEMPLATE, "Worker": {"replicas": 3, **TEMPLATE}}}, 3),
    ],
)
def test_replicas_are_nodes(container, kind, spec, nodes):
    listed = {"kind": "List", "items": [{"kind": "Service"}, {"kind": kind, "spec": spec}]}
    report = container.file(yaml.dump(listed))
    assert (report["plan"]["nnodes"], report.having("fail")) == (nodes, ["rdma.devices"])


@pytest.mark.parametrize(("kind", "replicas"), [("Deployment", 3), ("StatefulSet", 3), ("Job", 3), ("Job", "${N}")])
def test_replicas_that_may_not_be_nodes_only_warn(container, kind, replicas):
    spec = {"replicas": replicas, "parallelism": replicas, **TEMPLATE}
    report = container.file(json.dumps({"kind": kind, "spec": spec}), name="a.json")
    assert problems(report)["rdma.devices"] == "warn"


def test_a_train_job_is_judged_with_its_runtime_or_not_failed(container):
    trainer = {"numNodes": 2, "numProcPerNode": 8, "command": ["torchrun", "t.py"]}
    trainer["resourcesPerNode"] = SPEC["containers"][0]["resources"]
    job = {"kind": "TrainJob", "spec": {"runtimeRef": {"name": "torch"}, "trainer": trainer}}
    pods = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": {"spec": {"containers": []}}}}}]}
    runtime = {"kind": "ClusterTrainingRuntime", "metadata": {"name": "torch"}, "spec": {"template": {"spec": pods}}}
    assert container.file(yaml.dump_all([job, runtime])).having("fail") == ["shm.size", "rdma.devices"]
    alone = container.file(yaml.dump(job))
    assert (alone.having("fail"), alone.result("shm.size")["status"]) == ([], "unknown")


def test_a_manifest_on_a_machine_without_gpus_is_not_failed_for_that(container):
    assert problems(container.file(POD, host=HOST._replace(**NO_GPUS)))["gpu.count"] == "warn"
    assert problems(container.file(POD.replace('"8"', "16")))["gpu.count"] == "fail"


def test_compose_variables_files_anchors_and_extends(container):
    container.saved("export SHM='2gb' # ours\r\n", ".env")
    container.saved('NCCL_ALGO="Ring"\nNCCL_PROTO=LL\n', "job.env")
    container.saved("services: {base: {ulimits: {memlock: {soft: -1, hard: -1}}, env_file: job.env}}", "base.yaml")
    compose = """
        x-common: &common {network_mode: "${NET:-host}", shm_size: ${SHM}, mem_limit: $UNSET}
        services:
          train:
            <<: *common
            extends: {file: base.yaml, service: base}
            environment: {NCCL_PROTO: Simple, NCCL_DEBUG: null, NCCL_IB_TC: 106}
            deploy: {resources: {reservations: {devices: [{device_ids: [1, "2"], capabilities: [gpu]}]}}}"""
    report = container.file(compose, env={"NCCL_DEBUG": "INFO"})
    settings = {name: each["value"] for name, each in report["plan"]["nccl_settings"].items()}
    assert settings == {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple", "NCCL_DEBUG": "INFO", "NCCL_IB_TC": "106"}
    differences = {each["fact"]: each["values"]["container"] for each in report["differences"]}
    assert (differences["shm.size"], differences["gpu.count"]) == (2 * GIB, 2)
    assert "limits.memlock" not in differences
    assert (report["plan"]["nccl_interface"], report.result("limits.memory")["status"]) == ("ib0", "unknown")


@pytest.mark.parametrize(
    "content",
    [
        POD.replace("\n", "\r\n").encode("utf-8-sig"),
        f"# caf\xe9 {{{{ .Values.x }}}}\n---\n---\n{POD}...\n---\n".encode("latin-1"),
        POD.replace('"106"', "106").replace('"8"', "8.0").encode(),
        b"// ours\n" + json.dumps(yaml.safe_load(POD), indent="\t").encode(),
    ],
    ids=["windows", "comments", "numbers", "json"],
)
def test_a_file_as_people_save_it(container, content):
    saved, plain = container.file(content, name="saved"), container.file(POD)
    for result in (*saved["results"], *plain["results"]):
        result.pop("location", None)
    assert saved == plain


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
DOUBLING = "".join(f"    - {{name: V{n + 1}, value: x$(V{n})$(V{n})}}\n" for n in range(99))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (POD.replace("    env:", "   env:"), "line 10: broken YAML"),
        (POD.replace("    image", "\timage"), "not tabs"),
        (POD.replace("shipper", "a\0b"), "line 7: broken YAML"),
        ('[{"HostConfig":\n{]', "line 2: broken JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("a: " + "[\n" * 101 + "]" * 101, "line 100: nested deeper"),
        (POD.replace("shipper", '"{{ .Values.image }}"'), "line 7: an unrendered template"),
        (POD.replace("shipper", "{{ image }}"), "line 7: an unrendered template"),
        (POD.replace("64Gi", "64GB"), "line 14: spec.containers[1].resources.limits.memory: '64GB' is not a quantity"),
        (POD.replace("    env:\n", "    env:\n" + DOUBLING), "longer than the limit of 128 KiB"),
        ("services: {a: {command: " + "a" * 3_000_000 + "}}", "longer than the limit of 128 KiB"),
        (f"```yaml\n{POD}```", "take out the ``` lines"),
        (POD.replace("kind: ", "kind:\xa0"), "no-break space"),
        ("kind: Pod\nspec: {containers: 3}", "line 2: spec.containers should be a list"),
        ("services: {a: {extends: a}}", "in a circle"),
        ("services:\n  a:\n    shm_size: big", "line 3: services.a.shm_size: 'big' is not a size"),
        ("kind: Pod\nspec: {containers: [" + "{}," * 20_000 + "]}", "limit of 1,000 containers"),
        ("kind: Service", "no container: only Service"),
        ("just some words", "no container"),
        ("", "it is empty"),
        (POD.encode("utf-16"), "save it as UTF-8"),
        (BOMB, "line 7: with its aliases expanded"),
        ("a: &a [*a]", "line 1: broken YAML: the alias"),
        (" " * (LARGEST_FILE + 1), "larger than the limit of 4 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused(container, content, message):
    assert message in container.refusal("--file", container.saved(content, "saved"))


def test_a_name_stays_text_in_the_yaml(container):
    report = container.file(POD.replace("name: trainer", 'name: "a: [b\\n"'))
    assert first_fixes(report)[0]["containers"][0]["name"] == "a: [b\n"


def test_a_no_break_space_in_a_command_is_pointed_out(container):
    assert "no-break space" in " ".join(container.file(COMPOSE.replace(" --", "\xa0--"))["notes"])


def test_podmans_own_line_corrects_what_it_shows(container):
    shown = {"OCIRuntime": "runc", "HostConfig": {"IpcMode": "shareable", "ShmSize": 65536000}}
    assert "shm.size" in problems(container.file(json.dumps([shown]), name="a.json"))
    shown["Config"] = {"CreateCommand": ["podman", "run", "--ipc", "host", "--env-file", "/gone", "I"]}
    assert "shm.size" not in problems(container.file(json.dumps([shown]), name="a.json"))


def test_name_picks_one_container(container):
    assert container.file(COMPOSE, "--name", "db").result("shm.size")["subject"] == "service db"
    assert "only db, train" in container.refusal("--file", container.saved(COMPOSE), "--name", "web")


def test_the_example_manifest_is_sound(container):
    report = container.report("--file", REPOSITORY / "docs/examples/kubernetes-job.yaml", host=POOLED)
    assert (problems(report), report["notes"]) == ({}, [])
    assert (report["plan"]["nnodes"], report["plan"]["nproc_per_node"], report["plan"]["nccl_transport"]) == (
        2,
        8,
        "IB",
    )


# Model-labelled: nodes, ranks, and the findings on a node with eight GPUs, InfiniBand and huge pages; ! marks a failure
REAL_FILES = {
    # These four ask for EFA, which this node lacks.
    "k8s/aws-mpijob-efa-hugepages.yaml": (2, 8, "rdma.devices"),
    "k8s/aws-mpijob-gb200.yaml": (18, 4, "hugepages.usable rdma.devices"),
    "k8s/aws-pytorchjob-llama3-fsdp.yaml": (2, 8, "hugepages.usable nccl.leftovers rdma.devices"),
    "k8s/aws-pytorchjob-megatron.yaml": (2, 8, "hugepages.usable nccl.leftovers rdma.devices"),
    "k8s/gke-pods-rdma-a4.yaml": (1, 8, "hugepages.usable"),
    "k8s/kubeflow-pytorchjob-elastic.yaml": (2, 1, "shm.size hugepages.usable gpu.count"),
    "k8s/kubeflow-pytorchjob-mnist-nccl.yaml": (2, 1, "rdma.devices! shm.size hugepages.usable limits.memlock"),
    "k8s/rdma-shared-device-pod.yaml": (1, 1, "shm.size hugepages.usable gpu.count"),
    "compose/axolotl.yaml": (1, 8, "shm.size"),
    "compose/llama-factory.yaml": (1, 8, ""),
    **{f"docker-inspect/{number}.json": (1, 8, "shm.size") for number in (8, 9, 15, 16)},
    **{f"docker-inspect/{number}.json": (1, 1, "shm.size") for number in (10, 14)},
    **{f"docker-inspect/{number}.json": (1, 1, "shm.size gpu.count") for number in (1, 12, 21)},
    # It names another machine's GPU.
    "docker-inspect/11.json": (1, 1, "gpu.count! shm.size"),
    "docker-inspect/13.json": (1, 2, "shm.size"),
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_files(container, name):
    report = container.report("--file", shared(f"data/{name}"), host=POOLED)
    nodes, ranks, findings = REAL_FILES[name]
    assert (report["plan"]["nnodes"], report["plan"]["nproc_per_node"]) == (nodes, ranks)
    assert {id + "!" * (status == "fail") for id, status in problems(report).items()} == set(findings.split())
    assert "password" not in json.dumps(report).lower()


def test_a_gpu_pod_is_not_failed_for_the_interfaces_of_a_machine_that_will_not_run_it(container):
    pod = POD.replace("NCCL_IB_TC", "NCCL_SOCKET_IFNAME").replace('"106"', "bond0")
    on_hosts_network, laptop = pod + "  hostNetwork: true", HOST._replace(**NO_GPUS)
    assert problems(container.file(on_hosts_network, host=laptop))["net.nccl_interface"] == "warn"
    assert problems(container.file(on_hosts_network))["net.nccl_interface"] == "fail"
    assert problems(container.file(pod, host=laptop))["net.nccl_interface"] == "fail"


def test_a_renamed_resource_may_be_the_gpus(container):
    report = container.file(POD.replace("nvidia.com/gpu", "nvidia.com/a100").replace("node, 8", "node, gpu"))
    assert (report.having("fail"), report.result("gpu.count")["status"]) == (["shm.size"], "unknown")


def test_a_launcher_with_a_variable_for_its_nodes_is_not_its_own_master(container):
    command = ["sh", "-c", "accelerate launch --num_machines=$N --main_process_ip=worker-0 t.py"]
    template = {"spec": {"containers": [{**SPEC["containers"][0], "command": command}]}}
    job = {"kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": template}}}}
    report = container.file(yaml.dump(job))
    assert report["plan"]["nnodes"] == 2 and "launch.master" not in problems(report)


def test_a_driver_without_gpus_is_no_node_of_a_volcano_job(container):
    tasks = [
        {"name": "mpirun", "template": {"spec": {"containers": [{"command": ["mpirun", "t"]}]}}},
        {"name": "worker", **TEMPLATE},
    ]
    report = container.file(yaml.dump({"kind": "Job", "spec": {"tasks": tasks}}))
    assert (report["plan"]["nnodes"], problems(report)) == (1, {"shm.size": "warn"})


def test_the_pods_of_any_other_kind_are_found_and_not_failed_for_what_its_operator_may_add(container):
    cluster = {"workerGroupSpecs": [{"replicas": "__NODES__", **TEMPLATE}]}
    report = container.file(yaml.dump({"kind": "RayJob", "spec": {"rayClusterSpec": cluster}}))
    assert (problems(report)["rdma.devices"], report.result("shm.size")["status"]) == ("warn", "unknown")
    assert report.result("rdma.devices")["subject"] == "container node of RayJob (workerGroupSpecs[0])"


def test_services_that_are_each_others_nodes_keep_their_network(container):
    report = container.file(COMPOSE.replace("db: {", "db: {hostname: n0, "))
    assert problems(report) == {"shm.size": "fail", "rdma.devices": "warn", "limits.memlock": "warn"}


def test_capabilities_are_mended_in_the_request_that_names_them(container):
    report = container.file(COMPOSE.replace("gpus: all", "gpus: [{capabilities: [gpu, utility]}]"))
    assert report.result("cuda.library")["fixes"][0].startswith("Add `compute` to the `capabilities`")


def test_a_pod_on_an_efa_host_is_told_to_ask_for_all_of_its_devices(container):
    devices = (hca(f"rdmap{n}s0")._replace(driver="efa", node=f"/dev/infiniband/uverbs{n}") for n in range(4))
    fix = container.file(POD, host=HOST._replace(**hcas(*devices))).result("rdma.devices")["fixes"][0]
    assert yaml.safe_load(fix)["containers"][0]["resources"] == {"limits": {"vpc.amazonaws.com/efa": 4}}
    assert "rdma/hca_shared_devices_a" in container.file(POD).result("rdma.devices")["fixes"][0]
