"""Several files, and folders."""

import json
import os

import yaml

from tests.containers.kit import problems
from tests.containers.test_unfamiliar import EIGHT, EIGHT_RANKS, pod, shm_patch, train_job
from tests.kit import tree

SOUND, BROKEN = pod(EIGHT, EIGHT_RANKS), pod(EIGHT, EIGHT_RANKS, has_shm=False)
COMPOSE = "services: {train: {image: i, gpus: all, command: torchrun --nproc-per-node 8 t.py}}"


def test_every_file_is_judged_and_named(container):
    broken, sound = container.saved(BROKEN, "a (1).yaml"), container.saved(SOUND, "b.yaml")
    for first, second in ((broken, sound), (sound, broken)):
        report = container.report("--file", first, "--file", second)
        assert [each["subject"] for each in report["results"] if each["status"] == "fail"] == [
            f"container node of Pod t in {broken}"
        ]
    assert container.report("--file", broken, "--file", broken) == container.report("--file", broken)


def test_a_folder_is_read_to_its_depth_and_says_what_it_left_out(container, tmp_path):
    files = {"service.yaml": "kind: Service", "values.yaml": "a: 1", "job.yaml.j2": "{{", ".git/x.yaml": "["}
    folder = tree(tmp_path / "jobs", {**files, "deep/job.yml": BROKEN, "db.yaml": pod({}).replace("node", "db")})
    os.mkfifo(folder / "pipe.yaml")
    report = container.report("--file", folder)
    assert problems(report) == {"shm.size": "fail"}
    assert all(
        name in " ".join(report["notes"]) for name in ("values.yaml", "job.yaml.j2", "pipe.yaml", "container db")
    )


def test_what_cannot_be_read_is_an_error(container, tmp_path):
    folder = tree(tmp_path / "jobs", {"service.yaml": "kind: Service"})
    assert "only Service" in container.refusal("--file", folder)
    assert problems(container.report("--file", folder / "service.yaml", "--file", container.saved(SOUND))) == {}
    assert "it is empty" in container.refusal("--file", container.saved("", "e.yaml"), "--file", container.saved(SOUND))
    tree(folder, {"a.yaml": SOUND, "b.yaml": "a: ["})
    assert "b.yaml, line " in container.refusal("--file", folder)
    (folder / "b.yaml").unlink()
    (folder / "b.yaml").symlink_to("gone")
    assert "cannot read" in container.refusal("--file", folder)
    assert "name one container" in container.refusal("--name", "a", "--name", "b")


def test_the_variable_names_one_file(container):
    path = container.saved(BROKEN, "my job.yaml")
    assert container.report(env={"PREFLIGHT_FILE": str(path)}).having("fail") == ["shm.size"]


def test_a_runtime_is_found_in_another_file(container, tmp_path):
    for patches, found in ((None, {"shm.size": "fail"}), (shm_patch("node"), {})):
        files = dict(zip(("runtime.yaml", "job.yaml"), map(yaml.dump, train_job(runtimePatches=patches))))
        assert problems(container.report("--file", tree(tmp_path / "jobs", files))) == found


def test_a_kustomization_with_patches_leaves_its_parts_unknown(container, tmp_path):
    folder = tree(tmp_path / "jobs", {"job.yaml": BROKEN, "kustomization.yaml": "resources: [job.yaml]"})
    assert problems(container.report("--file", folder)) == {"shm.size": "fail"}
    tree(folder, {"kustomization.yaml": "patches: [{path: shm.yaml}]"})
    assert container.report("--file", folder).result("shm.size")["status"] == "unknown"


def test_an_override_is_laid_over_its_service(container, tmp_path):
    folder = tree(tmp_path / "stack", {"compose.yaml": COMPOSE})
    assert problems(container.report("--file", folder)) == {"shm.size": "fail"}
    tree(folder, {"compose.override.yaml": "services: {train: {shm_size: 8g}}"})
    assert container.report("--file", folder).result("shm.size")["status"] == "pass"
    assert container.report("--file", folder / "compose.yaml").result("shm.size")["status"] == "unknown"


def test_each_kind_of_file_gets_its_own_kind_of_fix(container):
    inspected = container.saved(json.dumps([{"Name": "one", "HostConfig": {"ShmSize": 1000}}]), "one.json")
    report = container.report("--file", container.saved(BROKEN), "--file", inspected)
    fixes = [each["fixes"][0] for each in report["results"] if each["id"] == "shm.size"]
    assert sorted(fix[:8] for fix in fixes) == ["--shm-si", "volumes:"]
