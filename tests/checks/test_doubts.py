"""Jobs that a fault in NCCL's or Gloo's settings may not touch, beside twins that it does."""

import pytest

from preflight.facts.node import Runtime
from preflight.facts.software import EntryScript
from preflight.job import read_job
from preflight.report.wording import step_lines, steps
from tests.kit import HEALTHY, MASTER, NO_GPUS, NONE, node, path, results

WRONG = {"NCCL_SOCKET_IFNAME": "ens9", "GLOO_SOCKET_IFNAME": "ens9"}
TORCHRUN = "torchrun --standalone --nproc-per-node 2 t.py"
CPU_ONLY = {"torch": {"cuda": None, "version": "2.9.0+cpu"}}


def judged(line, backend="auto", env=WRONG, **changes):
    job, variables = read_job(line.split(), env, lambda _: False)
    return results(node(variables, job=job._replace(backend=backend), **changes))


@pytest.mark.parametrize(
    ("line", "changes", "status"),
    [
        (TORCHRUN, {}, "fail"),
        (TORCHRUN, CPU_ONLY, "warn"),
        (TORCHRUN, {**CPU_ONLY, "backend": "nccl"}, "fail"),
        (TORCHRUN, {**CPU_ONLY, "python": {"guessed": True}}, "fail"),
        (TORCHRUN, {"entry_script": {"uses": ("gloo",)}}, "warn"),
        ("python t.py", {}, "fail"),
        ("python t.py", {"entry_script": EntryScript("t.py", False, False)}, "warn"),
        ("ls", {"entry_script": NONE}, "warn"),
        ("", {"entry_script": NONE}, "fail"),
    ],
)
def test_whether_the_job_uses_nccl(line, changes, status):
    assert judged(line, **changes)["net.nccl_interface"].status == status


@pytest.mark.parametrize(("line", "status"), [(TORCHRUN, "fail"), ("ls", "warn")])
def test_whether_the_job_uses_gloo(line, status):
    assert judged(line, entry_script=NONE, **NO_GPUS)["net.gloo_interface"].status == status


@pytest.mark.parametrize(("line", "status"), [("python t.py", "fail"), ("./mpi_program", "warn")])
def test_whether_a_step_uses_gloo(line, status):
    step = {"SLURM_NNODES": "2", "SLURM_STEP_ID": "0", **WRONG}
    script = HEALTHY.entry_script if "python" in line else NONE
    assert judged(line, env=step, entry_script=script, **NO_GPUS)["net.gloo_interface"].status == status


@pytest.mark.parametrize(("nodes", "status"), [("2", "fail"), ("2:3", "warn")])
def test_an_elastic_jobs_master_may_not_be_named_yet(nodes, status):
    line = f"torchrun --nnodes {nodes} --rdzv-backend c10d --rdzv-endpoint {MASTER} t.py"
    found = judged(line, env={}, runtime=Runtime(), paths={MASTER: path("unresolvable")})
    assert found["net.master"].status == status


@pytest.mark.parametrize(
    ("setting", "id", "words"),
    [
        ("NCCL_SOCKET_IFNAME=ens9", "net.nccl_interface", "in the launch command: NCCL_SOCKET_IFNAME=eth0"),
        ("NCCL_P2P_DISABLE=1", "nccl.leftovers", "Take NCCL_P2P_DISABLE out of the launch command."),
        ("NCCL_DEBUGG=INFO", "nccl.names", "In the launch command, write NCCL_DEBUG for NCCL_DEBUGG."),
    ],
)
def test_a_variable_that_the_command_sets_is_mended_there(setting, id, words):
    (step,) = steps(judged(f"env {setting} {TORCHRUN}", env={})[id].fixes, HEALTHY.runtime)
    assert " ".join(step_lines(step)) == words


@pytest.mark.parametrize(
    ("options", "failures"),
    [
        ("--standalone --nproc-per-nodes 2", ["launch.command"]),
        ("--nnodes 2 --rdzv-backend c10 --rdzv-endpoint n0:29500", ["launch.command"]),
        ("--standalone --nnodes 2", ["launch.ranks"]),
        ("--standalone --nnodes 1:2 --nproc 2 --an-option-of-a-later-release 1 --local_ranks_filter 0", []),
        ("--standalone --a-switch-of-a-later-release main.py --models 2", []),
        ("--nnodes 2 --rdzv-backend etcd-v2 --rdzv-endpoint n0:29500", []),
    ],
)
def test_a_slip_in_torchruns_options(options, failures):
    assert [id for id, each in judged(f"torchrun {options} t.py", env={}).items() if each.status == "fail"] == failures
