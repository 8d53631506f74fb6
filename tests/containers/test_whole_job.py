"""Manifests and Compose files as one job. Each mistake is one edit of a sound file, and is found on that line."""

import contextlib
import io
import json

import pytest

from preflight.cli import run_cli
from tests.containers.kit import problems
from tests.kit import shared

RESOURCES = "resources: {limits: {nvidia.com/gpu: 8}}, volumeMounts: [{name: shm, mountPath: /dev/shm}]"
SHM = "volumes: [{name: shm, emptyDir: {medium: Memory}}]"
SERVICE = """\
kind: Service
metadata: {name: train}
spec:
  clusterIP: None
  selector: {job-name: train}
---
"""
LIMITS = """\
        resources: {limits: {nvidia.com/gpu: 8}}
        volumeMounts: [{name: shm, mountPath: /dev/shm}]
"""
JOB = f"""{SERVICE}\
kind: Job
metadata: {{name: train}}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: train
      {SHM}
      containers:
      - name: t
        image: i
        env:
        - {{name: PORT, value: "29500"}}
        command:
        - torchrun
        - --nnodes=2
        - --nproc-per-node=8
        - --node-rank=$(JOB_COMPLETION_INDEX)
        - --master-addr=train-0.train
        - --master-port=$(PORT)
        - train.py
{LIMITS}"""
STATEFUL = f"""{SERVICE.replace("job-name: train", "app: llm")}\
kind: StatefulSet
metadata: {{name: llm, namespace: ml}}
spec:
  serviceName: train
  replicas: 4
  template:
    metadata: {{labels: {{app: llm}}}}
    spec:
      {SHM}
      containers:
      - name: t
        image: i
        env:
        - name: MASTER_ADDR
          value: llm-0.train.ml.svc.cluster.local
        command: [bash, -c]
        args:
        - |
          set -e
          # not --nnodes=1, and not $(NODES)
          torchrun --nnodes 4 \\
            --nproc_per_node 8 \\
            --node_rank ${{HOSTNAME##*-}} \\
            --master_addr $MASTER_ADDR \\
            train.py
{LIMITS}"""


def pod(command):
    return f"{{spec: {{{SHM}, containers: [{{name: t, image: i, {RESOURCES}, command: [{command}]}}]}}}}"


PYTORCH = f"""\
kind: PyTorchJob
metadata: {{name: bert}}
spec:
  pytorchReplicaSpecs:
    Master:
      template: &pod {pod("torchrun, --nproc-per-node=8, t.py")}
    Worker:
      replicas: 3
      template: *pod
"""
ELASTIC = f"""\
kind: PyTorchJob
metadata: {{name: bert}}
spec:
  elasticPolicy: {{minReplicas: 2, maxReplicas: 8}}
  pytorchReplicaSpecs:
    Worker:
      replicas: 3
      template: {pod("torchrun, t.py")}
"""
LAUNCH = (
    "torchrun, --nnodes=4, --nproc-per-node=8, --node-rank=$(JOB_COMPLETION_INDEX), --master-addr=js-w-0-0.js, t.py"
)
JOB_SET = f"""\
kind: JobSet
metadata: {{name: js}}
spec:
  replicatedJobs:
  - name: w
    replicas: 1
    template:
      spec:
        parallelism: 4
        completions: 4
        template: {pod(LAUNCH)}
"""
LAUNCH = (
    "torchrun, --nnodes=2, --nproc-per-node=8, --node-rank=$(LWS_WORKER_INDEX), --master-addr=$(LWS_LEADER_ADDRESS)"
)
LEADER = f"""\
kind: LeaderWorkerSet
metadata: {{name: lw}}
spec:
  replicas: 5
  leaderWorkerTemplate:
    size: 2
    workerTemplate: {pod(LAUNCH + ", t.py")}
"""
LAUNCH = "torchrun, --nnodes=2, --nproc-per-node=8, --node-rank=$(VC_TASK_INDEX), --master-addr=vc-w-0.vc, t.py"
VOLCANO = f"""\
kind: Job
metadata: {{name: vc}}
spec:
  plugins: {{svc: [], env: []}}
  tasks:
  - {{name: w, replicas: 2, template: {pod(LAUNCH)}}}
"""
MPI = f"""\
kind: MPIJob
metadata: {{name: m}}
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers:
          - env: [{{name: NP, value: "16"}}]
            command:
            - mpirun
            - -np
            - "16"
            - all_reduce_perf
    Worker: {{replicas: 2, template: {pod("sshd")}}}
"""
TRAIN_JOB = """\
kind: TrainJob
metadata: {name: tj}
spec:
  runtimeRef: {name: torch}
  trainer:
    numNodes: 2
    numProcPerNode: 8
    command: [torchrun, t.py]
    resourcesPerNode: {limits: {nvidia.com/gpu: 8}}
"""
TENSORFLOW = f"""\
kind: TFJob
metadata: {{name: tf}}
spec:
  tfReplicaSpecs:
    Worker: {{replicas: 2, template: {pod("python, t.py")}}}
"""
COMPOSE = """\
x-node: &node {image: i, gpus: all, shm_size: 8g}
services:
  head:
    <<: *node
    command: torchrun --nnodes=2 --node-rank=0 --master-addr=head t.py
  worker:
    <<: *node
    environment: {R: 1}
    command: >
      torchrun --nnodes=2
      --node-rank=1
      --master_addr=head t.py
"""
BARE = JOB[: JOB.index("        command:")] + "        command: [python, t.py]\n" + LIMITS
BARE = BARE.replace(
    '{name: PORT, value: "29500"}',
    '{name: MASTER_ADDR, value: train-0.train}\n        - {name: WORLD_SIZE, value: "2"}',
)
SERVER = STATEFUL.replace("torchrun", "python3 -m sglang.launch_server").replace("--nproc_per_node 8", "--tp 32")
SERVER = SERVER.replace("node_rank", "node-rank").replace(
    "master_addr $MASTER_ADDR", "dist-init-addr $MASTER_ADDR:5000"
)
SOUND = [SERVER, JOB, STATEFUL, PYTORCH, ELASTIC, JOB_SET, LEADER, VOLCANO, MPI, TRAIN_JOB, TENSORFLOW, COMPOSE, BARE]
INDEX, PORT = "$(JOB_COMPLETION_INDEX)", '- {name: PORT, value: "29500"}'
C10D = JOB.replace(f"--node-rank={INDEX}", "--rdzv-backend=c10d").replace("master-addr", "rdzv-endpoint")
BY_VARIABLE = JOB.replace(INDEX, "$(R)").replace(PORT, f"{PORT}\n        - {{name: R, valueFrom: {{}}}}")
HOST_NETWORK = "hostNetwork: true"

# The file, the edit, the finding (! marks a failure), what stands on its line, and a part of its fix
MISTAKES = [
    (JOB, "nnodes=2", "nnodes=4", "ranks!", "nnodes=4", "--nnodes=2"),
    (JOB, "  parallelism: 2\n", "", "ranks!", "spec:", "parallelism: 2"),
    (JOB, "parallelism: 2", "parallelism: 1", "ranks!", "parallelism", "parallelism: 2"),
    (JOB, ": 2\n", ": 3\n", "ranks!", "nnodes", "--nnodes=3"),
    (JOB, "        - --nnodes=2\n", "", "ranks", "torchrun", "--nnodes=2"),
    (C10D, "nnodes=2", "nnodes=3:4", "ranks!", "nnodes", "--nnodes=2"),
    (C10D, ": 2\n", ": 3\n", "ranks", "nnodes", "--nnodes=3"),
    (JOB, INDEX, "0", "ranks!", "node-rank", INDEX),
    (JOB, f"        - --node-rank={INDEX}\n", "", "ranks!", "torchrun", INDEX),
    (JOB, "node=8", "node=16", "gpus!", "node=16", "=8"),
    (JOB, "node=8", "node=4", "gpus", "node=4", "=8"),
    (JOB, INDEX, "${JOB_COMPLETION_INDEX}", "command!", "node-rank", INDEX),
    (JOB, "$(PORT)", "$PORT", "command!", "$PORT", "$(PORT)"),
    (JOB, "$(PORT)", "$(PROT)", "command!", "PROT", "PORT"),
    (JOB, "train.py", "train.py\n        - --out=/o/$PORT", "command", "--out", "$(PORT)"),
    (JOB, "  completionMode: Indexed\n", "", "command!", "node-rank", "Indexed"),
    (BY_VARIABLE, "valueFrom: {}", f'value: "{INDEX}"', "command!", "name: R", "in the command itself"),
    (JOB, PORT, '- {name: PORT, value: $(P)}\n        - {name: P, value: "1"}', "command!", "name: PORT", "Move P"),
    (JOB, "train-0.train", "localhost", "master!", "localhost", "--master-addr"),
    (C10D, "train-0.train", "localhost:29400", "master!", "localhost", "--rdzv-endpoint"),
    (JOB, "train-0.train", "train-0", "master", "master-addr", "train-0.train"),
    (JOB, "train-0.train", "train", "master", "master-addr", "train-0.train"),
    (JOB, "train-0.train", "trainer-0.train", "master", "master-addr", "train-0.train"),
    (JOB, SERVICE, "", "master", "subdomain", "clusterIP: None"),
    (JOB, "subdomain: train", "subdomain: other", "master!", "subdomain", "subdomain: train"),
    (JOB, "job-name: train", "job-name: training", "master!", "selector", "job-name: train`"),
    (JOB, "job-name: train", "app: train", "master!", "selector", "job-name: train"),
    (JOB, "clusterIP: None", "ports: [{port: 29500}]", "master", "spec:", "clusterIP: None"),
    (JOB, "subdomain: train", "subdomain: train\n      dnsPolicy: Default", "master!", "dnsPolicy", "ClusterFirst"),
    (STATEFUL, "nnodes 4", "nnodes 8", "ranks!", "nnodes 8", "`replicas` to 8"),
    (STATEFUL, "${HOSTNAME##*-}", "0", "ranks!", "node_rank", "pod-index"),
    (STATEFUL, "${HOSTNAME##*-}", "$JOB_COMPLETION_INDEX", "command!", "node_rank", "pod-index"),
    (STATEFUL, "torchrun --nnodes 4", "N=4; torchrun --nnodes $(N)", "command!", "$(N)", "${N}"),
    (STATEFUL.replace("nnodes 4", "nnodes $N"), "set -e", "N=2", "ranks!", "N=2", "--nnodes=4"),
    (STATEFUL, "node 8", "node 9", "gpus!", "node 9", "=8"),
    (STATEFUL, "serviceName: train", "serviceName: llm", "master!", "serviceName", "serviceName: train"),
    (STATEFUL, "train.ml", "train.default", "master!", "value: llm-0", "llm-0.train"),
    (STATEFUL, "kind: StatefulSet", "kind: Deployment", "master!", "replicas", "StatefulSet"),
    (SERVER, "nnodes 4", "nnodes 8", "ranks!", "nnodes 8", "--nnodes=4"),
    (SERVER, "${HOSTNAME##*-}", "0", "ranks!", "node-rank", "pod-index"),
    (SERVER, "tp 32", "tp 64", "server!", "tp 64", "16 GPUs"),
    (SERVER, "serviceName: train", "serviceName: llm", "master!", "serviceName", "serviceName: train"),
    (MPI.replace('- "16"', '- "32"'), "Worker: 8", "Worker: 16", "gpus", "Worker: {", "slotsPerWorker: 8"),
    (PYTORCH, "torchrun,", "torchrun, --nnodes=8,", "ranks!", "nnodes", "`replicas` to 7"),
    (PYTORCH, "torchrun,", "torchrun, --nnodes=3,", "ranks!", "nnodes", "--nnodes=4"),
    (PYTORCH, "torchrun,", "torchrun, --nnodes=1, --standalone,", "ranks", "standalone", "Leave out"),
    (PYTORCH, "torchrun,", "torchrun, --node-rank=0,", "ranks!", "node-rank", "Leave out"),
    (PYTORCH, "torchrun,", "torchrun, --node-rank=$RANK,", "command!", "node-rank", "$(RANK)"),
    (PYTORCH, "torchrun,", "torchrun, --master-addr=bert-master,", "master", "master-addr", "bert-master-0"),
    (PYTORCH, "{spec: {", f"{{spec: {{{HOST_NETWORK}, ", "master!", HOST_NETWORK, "WithHostNet"),
    (ELASTIC, "minReplicas: 2", "minReplicas: 4", "ranks!", "minReplicas", "`replicas` to 4"),
    (JOB_SET, "js-w-0-0.js", "js-w-0.js", "master!", "master-addr", "js-w-0-0.js"),
    (JOB_SET, "spec:\n  rep", "spec:\n  network: {subdomain: s}\n  rep", "master!", "master-addr", "js-w-0-0.s."),
    (JOB_SET, "spec:\n  rep", "spec:\n  network: {enableDNSHostnames: false}\n  rep", "master!", "", "enableDNS"),
    (
        JOB_SET.replace("replicas: 1", "replicas: 4"),
        "m: 4\n        completions: 4",
        "m: 1",
        "ranks!",
        "rank",
        "job-index",
    ),
    (LEADER, "nnodes=2", "nnodes=10", "ranks!", "nnodes", "--nnodes=2"),
    (LEADER, "$(LWS_WORKER_INDEX)", "0", "ranks!", "node-rank", "LWS_WORKER_INDEX"),
    (LEADER, "{spec: {", f"{{spec: {{{HOST_NETWORK}, ", "master!", HOST_NETWORK, "WithHostNet"),
    (VOLCANO, "svc: [], ", "", "master!", "", "svc"),
    (VOLCANO, "replicas: 2", "replicas: 1", "ranks!", "nnodes", "`replicas` to 2"),
    (MPI, '- "16"', '- "32"', "ranks!", '"32"', "-np 16"),
    (MPI, "  slotsPerWorker: 8\n", "", "ranks!", '- "16"', "slotsPerWorker"),
    (MPI, '- "16"', '- "8"', "ranks", '"8"', "-np 16"),
    (MPI, '- "16"', "- $NP", "command!", "$NP", "$(NP)"),
    (TRAIN_JOB, "torchrun,", "torchrun, --nnodes=4,", "ranks!", "nnodes", "`numNodes` to 4"),
    (TRAIN_JOB, "PerNode: 8", "PerNode: 4", "gpus", "numProcPerNode", "numProcPerNode: 8"),
    (TENSORFLOW, "{spec: {", f"{{spec: {{{HOST_NETWORK}, ", "master!", HOST_NETWORK, "WithHostNet"),
    (BARE, "- {name: WORLD", '- {name: RANK, value: "0"}\n        - {name: WORLD', "ranks", "name: RANK", INDEX),
    (BARE, 'value: "2"', 'value: "32"', "ranks", "WORLD_SIZE", "to 16"),
    (BARE, "      subdomain: train\n", "", "master!", "spec:", "subdomain: train"),
    (COMPOSE, "rank=1", "rank=0", "ranks!", "--node-rank=0", "--node-rank=1"),
    (COMPOSE, "nnodes=2", "nnodes=3", "ranks!", "nnodes=3", "--nnodes=2"),
    (COMPOSE, "master_addr=head", "master_addr=haed", "master", "haed", "such as head"),
    (COMPOSE, "environment: {R: 1}", "networks: [other]", "master!", "networks", "Add default"),
    (COMPOSE, "environment: {R: 1}", "network_mode: host", "master", "network_mode", "address"),
    (COMPOSE, "rank=1", "rank=$R", "command", "rank=$R", "$$R"),
    (COMPOSE, "rank=1", "rank=$$R", "command", "rank=$$R", "sh -c"),
]
HARMLESS = [
    (C10D, "nnodes=2", "nnodes=1:4"),
    (JOB, "nnodes=2", "nnodes=${NODES}"),
    (JOB, "parallelism: 2", "parallelism: 8"),
    (JOB, "parallelism: 2", "parallelism: $N"),
    (JOB, "train-0.train", "train-0.train.default.svc.cluster.local"),
    (JOB, "train-0.train", "10.0.0.1"),
    (JOB, "train-0.train", "head.example.org"),
    (JOB, "job-name: train", "batch.kubernetes.io/job-name: train"),
    (JOB, "subdomain: train", f"subdomain: train\n      {HOST_NETWORK}\n      dnsPolicy: ClusterFirstWithHostNet"),
    (JOB.replace("train-0.train", "gpu-node-1"), "subdomain: train", HOST_NETWORK),
    (JOB.replace("train-0.train", "m"), "subdomain: train", "hostAliases: [{ip: 10.0.0.1, hostnames: [m]}]"),
    (JOB.replace("train-0.train", "train"), "train}\n---", "train, batch.kubernetes.io/job-completion-index: 0}\n---"),
    (JOB, f"env:\n        {PORT}", "envFrom: [{secretRef: {name: s}}]"),
    (JOB.replace("$(PORT)", "$PORT"), "image: i", "image: $IMAGE"),
    (STATEFUL, "${HOSTNAME##*-}", "$(hostname | tr -dc 0-9)"),
    (STATEFUL.replace("${HOSTNAME##*-}", "$R"), "set -e", "R=0\n          if test -f x; then R=1; fi"),
    (STATEFUL.replace("--node_rank ${HOSTNAME##*-}", "--tee 3"), "set -e", "source rank.sh"),
    (STATEFUL.replace("${HOSTNAME##*-}", "0"), "set -e", 'if [ "$HOSTNAME" = llm-0 ]; then'),
    (STATEFUL.replace("$MASTER_ADDR", "localhost"), "set -e", 'if [ "$HOSTNAME" = llm-0 ]; then'),
    (STATEFUL.replace("${HOSTNAME##*-}", "$JOB_COMPLETION_INDEX"), "set -e", "JOB_COMPLETION_INDEX=${HOSTNAME##*-}"),
    (LEADER.replace("torchrun, ", "serve], x: ["), "{spec: {", f"{{spec: {{{HOST_NETWORK}, "),
    (PYTORCH, "torchrun,", "torchrun, --nnodes=$(WORLD_SIZE), --node-rank=$(RANK), --master-addr=$(MASTER_ADDR),"),
    (PYTORCH, "torchrun,", "torchrun, --nnodes=4, --rdzv-backend=c10d, --rdzv-endpoint=bert-master-0.ns.svc:1,"),
    (PYTORCH, "command:", 'env: [{name: RANK, value: "0"}], command:'),
    (VOLCANO, "{spec: {", f"{{spec: {{{HOST_NETWORK}, "),
    (MPI, '- "16"', '- "8"\n            - --map-by\n            - node'),
    (MPI.replace("slotsPerWorker: 8", "slotsPerWorker: 1"), '- "16"', '- "16"\n            - --oversubscribe'),
    (COMPOSE.replace("addr=head", "addr=h0"), "  head:\n", "  head:\n    container_name: h0\n"),
    (COMPOSE, "--master-addr=head", "--master-addr=localhost"),
    (COMPOSE, "rank=1", "rank=${RANK}"),
]


def run(*arguments):
    output = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(output):
        run_cli([arguments[0], "--format=json", *map(str, arguments[1:])])
    output.seek(0)
    report = json.load(output)
    assert "crashed" not in str(report)
    return report


def findings(report, family=""):
    return [each for each in report["results"] if each["status"] in ("fail", "warn") and each["id"].startswith(family)]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda each: f"{each[3]} {each[2].strip()[:40]}")
def test_a_mistake_gives_one_finding_at_its_line(container, mistake):
    text, old, new, expected, on_line, fix = mistake
    assert old in text
    found = findings(run("lint", container.saved(text.replace(old, new))), "launch.")
    assert {each["id"] + "!" * (each["status"] == "fail") for each in found} == {f"launch.{expected}"}
    # Two services that both have it are each mended on their own line.
    assert len(found) == 1 or text.count(old) == len(found)
    assert on_line in text.replace(old, new).split("\n")[found[0]["location"]["line"] - 1]
    assert fix in found[0]["fixes"][0]


@pytest.mark.parametrize("twin", [*((text, "", "") for text in SOUND), *HARMLESS], ids=lambda each: each[2][:40])
def test_a_sound_twin_gives_none(container, twin):
    text, old, new = twin
    assert old in text
    assert findings(run("lint", container.saved(text.replace(old, new)))) == []


def test_a_service_may_stand_in_another_file(container):
    job = container.saved(JOB.replace(SERVICE, ""))
    assert findings(run("lint", job, container.saved(SERVICE, "service.yaml"))) == []
    (container.folder / "net").mkdir()
    assert findings(run("lint", job, container.saved(SERVICE, "net/service.yaml"))) == []
    (found,) = findings(run("lint", job, container.saved(SERVICE.replace("job-name", "app"), "service.yaml")))
    assert (found["status"], found["location"]["file"]) == ("fail", str(container.folder / "service.yaml"))


def test_a_master_and_its_workers_are_counted_together(container):
    master = JOB.replace(": 2\n", ": 1\n").replace("nnodes=2", "nnodes=3").replace(INDEX, "0")
    workers = JOB.replace(SERVICE, "").replace("{name: train}", "{name: workers}").replace("nnodes=2", "nnodes=3")
    workers = workers.replace(INDEX, "$(R)").replace(PORT, f"{PORT}\n        - {{name: R, valueFrom: {{}}}}")
    files = container.saved(master, "master.yaml"), container.saved(workers, "workers.yaml")
    assert findings(run("lint", *files)) == findings(run("lint", files[0])) == []
    short = f"{master}---\n{workers}".replace("nnodes=3", "nnodes=4")
    assert problems(run("lint", container.saved(short))) == {"launch.ranks": "fail"}


@pytest.mark.parametrize(
    ("kind", "key"), [("TFJob", "tf"), ("XGBoostJob", "xgb"), ("PaddleJob", "paddle"), ("JAXJob", "jax")]
)
def test_every_kubeflow_kind_is_read(container, kind, key):
    report = container.file(TENSORFLOW.replace("TFJob", kind).replace("tfReplica", f"{key}Replica"))
    assert (report["plan"]["nnodes"], report.having("fail")) == (2, ["rdma.devices"])


def test_the_tasks_of_volcanos_cron_job_are_found(container):
    job = f"kind: CronJob\nspec: {{jobTemplate: {{spec: {{tasks: [{{replicas: 2, template: {pod('t')}}}]}}}}}}"
    assert container.file(job)["plan"]["nnodes"] == 2


def test_a_container_that_runs_no_job_needs_no_shared_memory(container):
    assert findings(run("lint", container.saved("services: {db: {image: postgres}}"))) == []
    on_tpus = "kind: Pod\nspec: {containers: [{resources: {limits: {google.com/tpu: 4}}}]}"
    assert findings(run("lint", container.saved(on_tpus))) == []
    assert problems(run("lint", container.saved("services: {t: {image: i, gpus: all}}"))) == {"shm.size": "warn"}


# Model-labelled: the hosts, and the findings on each; ! marks a failure
CASES = {
    "compose-gpu": ("ib", ""),
    "compose-swarm": ("ib", ""),
    "hami": ("ib", "shm.size"),
    "job-16-ranks-8-gpus": ("ib", "launch.gpus!"),
    "job-dollar": ("ib", "launch.command!"),
    "job-good": ("ib roce", ""),
    "job-hostnet-dns": ("ib", "launch.master!"),
    "job-nnodes4": ("ib", "launch.ranks!"),
    "job-no-rdma": ("ib roce", "rdma.devices!"),
    "job-no-subdomain": ("ib", "launch.master!"),
    "job-not-headless": ("ib", "launch.master!"),
    "job-rank0": ("ib", "launch.ranks!"),
    "job-wrong-master": ("ib", "launch.master"),
    "mpi-4-of-32-efa": ("efa", "rdma.devices"),
    "mpi-efa-no-hugepages": ("efa", "hugepages.usable"),
    "mpi-np64-16slots": ("ib", "launch.ranks!"),
    "mpi-ucx-tcp": ("ib", ""),
    "trainjob-runtimepatches": ("ib", ""),
    "vllm-tp8-4gpus": ("ib", "launch.server!"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_shared_cases(name):
    file, (hosts, expected) = shared(f"cases/manifests/{name}.yaml"), CASES[name]
    assert {each.stem for each in file.parent.glob("*.yaml")} == set(CASES)
    for host in hosts.split():
        host = "--host", shared(f"cases/machines/host-{host}.json")
        for report in (run("lint", *host, file), run("container", *host, "--file", file)):
            assert [each["id"] + "!" * (each["status"] == "fail") for each in findings(report)] == expected.split()
            assert all(each["location"]["text"] for each in findings(report))
    without_host = [each["id"] + "!" * (each["status"] == "fail") for each in findings(run("lint", file))]
    assert without_host == [each for each in expected.split() if each.startswith(("launch.", "shm."))]


def test_the_shared_manifests_have_no_mistake_of_a_launch():
    report = run("lint", shared("data/k8s"), shared("data/compose"))
    assert (report["verdict"], findings(report, "launch.")) == ("warn", [])
