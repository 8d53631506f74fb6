"""The tasks of a step that do not meet: each has its own verdict, and what they share is printed once."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

from preflight.cluster import repeats
from preflight.cluster.place import Siblings
from preflight.facts.node import Runtime
from preflight.findings.results import Report, Result
from tests.kit import preflight

CROWDED = ("--only", "launch.tasks", "--", "torchrun", "--nnodes", "2", "--master-addr", "127.0.0.1", "t.py")


def task(rank, *options, **more):
    step = {
        "SLURM_JOB_ID": os.getpid(),
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": 4,
        "SLURM_STEP_TASKS_PER_NODE": "2(x2)",
        "SLURM_PROCID": rank,
        "SLURM_NODEID": rank // 2,
        **more,
    }
    return preflight("run", *options, *CROWDED, env={name: str(value) for name, value in step.items()})


def test_too_many_tasks_are_named_by_the_first_and_stop_all():
    finished = [task(rank) for rank in range(4)]
    assert [(each.returncode, each.stderr.count("launch.tasks")) for each in finished] == [(1, 1), *[(1, 0)] * 3]
    assert "4 tasks for 2 nodes" in finished[2].stderr
    assert json.loads(task(2, "--format=json").stderr)["verdict"] == "fail"


def test_a_script_may_start_the_launcher_in_the_first_task_alone():
    assert "WARN  launch.tasks" in task(0, SLURM_TASK_PID=1, SLURM_LOCALID=0).stderr
    assert task(1, SLURM_TASK_PID=1, SLURM_LOCALID=1).returncode == 1


def test_a_task_still_prints_what_only_it_has_found(monkeypatch):
    monkeypatch.setattr(repeats, "_START_SECONDS", 60)

    def printed_elsewhere(rank):
        found = (Result("same", "fail", "job", (), "a"), Result("own", "fail", "job", (), "a", f"GPU {rank}"))
        last_acts = []
        tasks = Siblings(rank, 3, str(os.getpid()))
        _, ids = repeats.judge_beside(tasks, lambda: Report((), Runtime(), {}, found), last_acts)
        for act in last_acts:
            act()
        return ids

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(printed_elsewhere, (2, 1, 0))) == [{"same"}, {"same"}, set()]
