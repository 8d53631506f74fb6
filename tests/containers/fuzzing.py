"""Spoils sound lines and documents at random. Each must then give a report or a one-line refusal."""

import copy
import json

import yaml

from preflight.job import container_tables, tables
from tests.containers.test_files import COMPOSE, INDEXED, POD, SPEC, TEMPLATE
from tests.kit import REPOSITORY

TEXTS = [
    *("", " ", "0", "-1", "1", "1.5", "1e9", "9" * 30, "9" * 5000, "²", "nan", "true", "all", "none", "host", "8g"),
    *("0%", "-5%", "/", ":", "=", ",", '"', "'", "\\", "\n", "\x1b", "\udcff", "$", "${", "${X}", "$(X)", "a:b:c:d"),
    *("/dev/shm", "/dev:/dev", "/dev/shm:size=0", "device=0", "memlock=0", "nofile=0", "NCCL_IB_HCA=", "[", "[1]"),
    *("type=tmpfs,dst=/dev/shm,tmpfs-size=1", "container:x", "nvidia.com/gpu=0:1", "torchrun", "--nnodes=0", "--"),
]
VALUES = [*TEXTS, None, 0, -1, 2.5, 1e308, True, [], {}, [[]], [None], [{}], ["a"], {"a": None}, {"name": {}}]
STARTS = {
    "docker run": container_tables.ENGINE_TABLES["docker"][1],
    "sudo podman run": container_tables.ENGINE_TABLES["podman"][1],
    "nerdctl run": container_tables.ENGINE_TABLES["nerdctl"][1],
    "apptainer exec": container_tables.APPTAINER_EXEC,
    "srun --container-image=i": tables.SRUN,
}
TELLING = """shm-size ipc gpus ulimit volume tmpfs mount device network env memory cpus cpu-quota cpu-period cpuset-cpus
    pids-limit user entrypoint bind nodes ntasks ntasks-per-node gres gpus-per-node cpus-per-task mem export""".split()
ROLES = {"Launcher": TEMPLATE, "Worker": {"replicas": 2, **TEMPLATE}}
JOBS = {"replicatedJobs": [{"name": "node", "replicas": 2, "template": {"spec": INDEXED}}]}
SERVICE = {
    "extends": "db",
    "ulimits": {"memlock": {"soft": -1, "hard": -1}},
    "volumes": ["/a:/b", {"type": "tmpfs", "target": "/dev/shm", "tmpfs": {"size": 99}}],
    "deploy": {"resources": {"limits": {"cpus": "2"}, "reservations": {"devices": [{"driver": "nvidia", "count": 2}]}}},
    "environment": {"NCCL_DEBUG": "INFO"},
    "env_file": [{"path": "job.env"}],
    "devices": ["/dev/infiniband"],
    "networks": {"a": None},
}
SETTINGS = {
    "ShmSize": 67108864,
    "NanoCpus": 2000000000,
    "Ulimits": [{"Name": "memlock", "Soft": -1, "Hard": -1}],
    "DeviceRequests": [{"Count": -1, "DeviceIDs": None, "Capabilities": [["gpu"]]}],
    "Tmpfs": {"/dev/shm": "size=1g"},
}
TRAINER = {"numNodes": 2, "numProcPerNode": 8, "resourcesPerNode": SPEC["containers"][0]["resources"]}
OVERRIDES = [{"targetJobs": [{"name": "node"}], "spec": SPEC}]
DOCUMENTS = [
    [yaml.safe_load(POD)],
    [yaml.safe_load(COMPOSE)],
    list(yaml.safe_load_all((REPOSITORY / "docs/examples/kubernetes-job.yaml").read_text())),
    [{"services": {"db": {"shm_size": "1g"}, "train": SERVICE}}],
    [{"Name": "a", "HostConfig": SETTINGS, "Config": {"Env": ["A=1"]}, "Mounts": [{"Source": "/a", "RW": True}]}],
    [{"kind": "List", "items": [{"kind": "MPIJob", "spec": {"slotsPerWorker": 8, "mpiReplicaSpecs": ROLES}}]}],
    [
        {"kind": "PyTorchJob", "spec": {"nprocPerNode": "8", "pytorchReplicaSpecs": ROLES}},
        {"kind": "JobSet", "spec": JOBS},
    ],
    [
        {
            "kind": "TrainJob",
            "spec": {"runtimeRef": {"name": "r"}, "trainer": TRAINER, "podTemplateOverrides": OVERRIDES},
        },
        {"kind": "TrainingRuntime", "metadata": {"name": "r"}, "spec": {"template": {"spec": JOBS}}},
    ],
]


def random_line(chance):
    start, table = chance.choice(list(STARTS.items()))
    words = start.split()
    for _ in range(chance.randrange(4)):
        name = chance.choice(chance.choice([[*table.spellings], [one for one in TELLING if one in table.spellings]]))
        flag, value = "-" * min(2, len(name)) + name, chance.choice(TEXTS)
        words += chance.choice([[flag, value], [f"{flag}={value}"]]) if table.spellings[name][1] == "=" else [flag]
    words += ["I", *chance.choice([[], ["torchrun", "--nnodes", "2", "--nproc-per-node", chance.choice(TEXTS)]])]
    if chance.random() < 0.2:
        words[chance.randrange(len(words))] = chance.choice(TEXTS)
    return [" ".join(words)] if chance.random() < 0.1 else words


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def random_file(chance, samples=DOCUMENTS):
    documents = json.loads(json.dumps(chance.choice(samples)))
    for _ in range(chance.randint(1, 2)):
        holder, key = chance.choice(list(places(documents)))
        holder[key] = copy.deepcopy(chance.choice(VALUES))
    content = chance.choice([json.dumps, yaml.safe_dump_all])(documents).encode()
    if chance.random() < 0.2:
        at = chance.randrange(len(content))
        content = (
            content[:at] + chance.choice([b"", b"\xff", b"*a", b"&a ", b"!x ", b"{{", b"<<: "]) + content[at + 1 :]
        )
    return content


def assert_answered(container, *arguments):
    status, output = container.run("--format=json", *arguments)
    if status == 2:
        assert output.startswith("preflight: ") and output.count("\n") == 1
        return
    report = json.loads(output)
    assert "crashed" not in output and status == (report["verdict"] == "fail")
    # One that takes secrets from variables is a script for sh, which is not read.
    if (mended := report["corrected_command"]) and mended[0] != "sh":
        assert container.report("--", *mended)["corrected_command"] is None
        assert mended.count("--privileged") <= " ".join(arguments).count("--privileged")
