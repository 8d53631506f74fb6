"""What a container asks of its host, against what the host has."""

import pytest

from preflight.facts import Absent, Failed
from tests.containers.kit import HOST, problems
from tests.kit import hca, hcas

POD = """
kind: Pod
metadata: {name: train}
spec:
  containers:
  - name: main
    command: [torchrun, --nnodes=2, --nproc-per-node=%s, train.py]
    resources: {limits: {%s}}
"""
EFA, SHARED = "vpc.amazonaws.com/efa", "rdma/hca_shared_devices_a"
HOSTS = {EFA: HOST._replace(**hcas(hca("rdmap16s27", driver="efa", link_layer="Unknown"))), SHARED: HOST}


def result(report, id):
    return next(each for each in report["results"] if each["id"] == id)


@pytest.mark.parametrize(("right", "wrong"), [(EFA, SHARED), (SHARED, EFA)])
def test_a_pod_must_ask_for_the_kind_of_rdma_that_its_host_has(container, right, wrong):
    def asking(*names):
        limits = ", ".join(["nvidia.com/gpu: 8", *(f"{name}: 1" for name in names)])
        return result(container.file(POD % (8, limits), host=HOSTS[right]), "rdma.devices")

    assert asking(right)["status"] == "pass"
    assert asking(wrong)["status"] == "warn" and f"{right}: 1" in asking(wrong)["fixes"][0]
    assert asking(right, wrong)["fixes"] == [f"Take {wrong} out of the container's resources."]


@pytest.mark.parametrize(("ranks", "asked"), [(1, 1), (8, 8), (16, 8)])
def test_a_pod_without_gpus_is_told_to_ask_for_one_a_rank(container, ranks, asked):
    assert f"nvidia.com/gpu: {asked}}}" in result(container.file(POD % (ranks, "")), "gpu.count")["fixes"][0]


def test_a_host_whose_cuda_starts_without_nvml_fails_no_container(container):
    line, crashing = "-- docker run --gpus=1 --ipc=host I", HOST._replace(nvml=Failed("it died", crashed=True))
    assert '"verdict": "warn"' in container.run("--format=json", *line.split(), host=crashing)[1]
    assert container.run(*line.split(), host=crashing._replace(cuda=Failed("it died", crashed=True)))[0] == 1
    assert not problems(container.line(line, host=HOST._replace(nvml=Absent("no NVML"))))
