"""A corrected command still does what its line was meant to do."""

import shlex

import pytest
import yaml

from tests.containers.kit import problems
from tests.containers.test_lines import TWO_NODES
from tests.containers.test_unfamiliar import EIGHT, pod
from tests.containers.test_unfamiliar import TWO_NODES as TORCHRUN

START = "docker run --gpus all --ipc host --cap-add IPC_LOCK"


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--network training", "unknown"),
        ("--network name=training,alias=n1 --network bridge", "unknown"),
        ("--link db", "warn"),
        ("-p 127.0.0.1:8888:8888", "warn"),
        ("-p 2222:22", "warn"),
    ],
)
def test_a_container_keeps_a_network_that_it_relies_on(container, flags, status):
    report = container.line(f"{TWO_NODES} {START} {flags} I")
    assert shlex.join(report["corrected_command"]) == f"{START} {flags} --device=/dev/infiniband I"
    assert report.result("net.container")["status"] == status
    named = container.line(f"{TWO_NODES} {START} {flags} -e NCCL_SOCKET_IFNAME=ib0 I")
    assert named.result("net.nccl_interface")["status"] == "fail"
    assert not any("network=host" in fix for each in named["results"] for fix in each["fixes"])


def test_a_port_under_its_own_number_does_not_hold_a_container_back(container):
    assert "--network=host" in container.line(f"{TWO_NODES} {START} -p 29500:29500 I")["corrected_command"]


def test_an_overlay_has_a_second_interface(container):
    line = f"{TWO_NODES} {START} -e NCCL_SOCKET_IFNAME=eth1"
    assert container.line(f"{line} --network training I").result("net.nccl_interface")["status"] == "unknown"
    assert container.line(f"{line} I").result("net.nccl_interface")["status"] == "fail"


@pytest.mark.parametrize(
    ("service", "networks", "status"),
    [
        ({"networks": ["a"]}, {"a": {"driver": "overlay"}}, "unknown"),
        ({}, {"default": {"external": True}}, "unknown"),
        ({"deploy": {"placement": {"constraints": ["a"]}}}, {}, "unknown"),
        ({"networks": ["a"]}, {"a": None}, "warn"),
        ({"environment": {"STORE": "redis://db:6379"}}, {}, "warn"),
        ({"ports": [{"published": 2222, "target": 22}]}, {}, "warn"),
    ],
)
def test_a_service_keeps_a_network_that_it_relies_on(container, service, networks, status):
    services = {"db": {}, "train": {"gpus": "all", "command": TORCHRUN, **service}}
    result = container.file(yaml.dump({"services": services, "networks": networks})).result("net.container")
    assert result["status"] == status and "network_mode" not in "".join(result["fixes"])


def test_a_pod_is_first_offered_its_own_interface(container):
    document = yaml.safe_load(pod(EIGHT, TORCHRUN))
    document["spec"]["containers"][0]["env"] = [{"name": "NCCL_SOCKET_IFNAME", "value": "ib0"}]
    content = yaml.dump(document)
    first, second = container.file(content).result("net.nccl_interface")["fixes"]
    assert "eth0" in first and "hostNetwork" in second


@pytest.mark.parametrize(
    ("given", "mended"),
    [
        ("docker run I --gpus all", "docker run --gpus all --shm-size=1g I"),
        ("docker run I -it --rm --gpus 2 --ipc=host bash", "docker run -it --rm --gpus 2 --ipc=host I bash"),
        ("docker run --ipc host I nvidia-smi --gpus=all", "docker run --ipc host --gpus=all I nvidia-smi"),
        (
            "docker run I --model m --gpus all --device cuda --shm-size 8g -v",
            "docker run --gpus all --shm-size 8g I --model m --device cuda -v",
        ),
        ("docker run --ipc host I bash -c t --gpus all", "docker run --ipc host --gpus all I bash -c t"),
        ("podman run --shm-size 1g I --gpus all --ipc host t", "podman run --gpus all --ipc host I t"),
        ("apptainer exec I --nv python t.py", "apptainer exec --nv I python t.py"),
    ],
)
def test_the_engines_options_are_moved_ahead_of_the_image(container, given, mended):
    report = container.line(f"-- {given}")
    assert (shlex.join(report["corrected_command"]), problems(report)["launch.command"]) == (mended, "warn")
    assert problems(container.line(f"-- {mended}")) == {}


@pytest.mark.parametrize(
    "rest",
    [
        *("I --gpus 2 --epochs 3", "I --network resnet --lr 1", "I --env-file .env", "I python t.py --gpus all"),
        *("I docker run --gpus all J", "--entrypoint train I --gpus all", "I bash -c t", "I --help"),
    ],
)
def test_a_programs_own_options_stay(container, rest):
    report = container.line(f"-- {START} {rest}")
    assert (problems(report), report["corrected_command"]) == ({}, None)
