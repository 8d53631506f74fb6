"""What a projection takes from the host, and what it must not."""

import pytest

from preflight.engine.catalog import all_probes
from preflight.facts import Absent, Failed
from preflight.facts.network import Port
from preflight.facts.node import HugeTouch
from preflight.facts.site import Folder, Policy, Require
from preflight.probes import CONTAINER, IMAGE, MACHINE, TRIED
from tests.containers.kit import HOST, POOL, projected
from tests.kit import MASTER, path

LINE = "docker run --gpus all --net host --privileged I torchrun --nnodes 2 --master-addr n0 --master-port 29500 t.py"


def is_left_out(inside, name):
    """Of the facts that the host has, one that nothing computes."""
    is_recorded = getattr(HOST, name) != all_probes()[name].unrecorded
    return is_recorded and "cannot be worked out" in getattr(getattr(inside, name), "failed", "")


def having(*wanted):
    return [name for name, probe in all_probes().items() if probe.scope in wanted]


@pytest.mark.parametrize("name", having(MACHINE))
def test_the_machines_facts_are_copied(name):
    assert getattr(projected(LINE), name) is getattr(HOST, name)


def test_the_containers_facts_are_computed():
    inside = projected(LINE)
    assert [name for name in having(CONTAINER) if is_left_out(inside, name)] == []


def test_what_is_in_the_image_or_was_tried_on_the_host_is_not_known():
    tried = {"huge_touch": HugeTouch("ok", "ok"), "paths": {MASTER: path("open")}, "ports": {"29500": Port(False)}}
    inside = projected(LINE, HOST._replace(hugepages=POOL, **tried))
    for name in having(IMAGE, TRIED):
        fact = getattr(inside, name)
        for answer in fact.values() if isinstance(fact, dict) else [fact]:
            # A line that names no target of NCCL's leaves nothing to try.
            assert isinstance(answer, (Absent, Failed)) or (name == "nccl_targets" and not any(answer)), name
            assert answer != all_probes()[name].unrecorded, name


def test_of_the_hosts_folders_only_the_required_ones_count():
    full = Folder(True, 0, 0)
    host = HOST._replace(policy=Policy(require=Require(mounts=("/data",))), folders={"/data": full, "/tmp": full})
    folders = projected(LINE, host).folders
    assert folders["/data"] == full and isinstance(folders["/tmp"], Failed)
