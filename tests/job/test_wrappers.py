"""Launch lines as people write them: each wrapper's options end where its own parser ends them."""

import shlex

import pytest

from preflight.job import JobFlags, apply_flags, read_job
from tests.job.test_read_job import check, read
from tests.kit import gpu, gpus, node, preflight, results

BATCH = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "4", "SLURM_NNODES": "4", "SLURMD_NODENAME": "n0"}
NAME = "NCCL_SOCKET_IFNAME"
TORCHRUN = "torchrun --standalone --nproc-per-node 2 t.py"


def failures(line, files=None, env=None, **changes):
    job, variables = read_job(shlex.split(line), env or {}, lambda path: (files or {}).get(path, False))
    return [id for id, each in results(node(variables, job=job, **changes)).items() if each.status == "fail"]


@pytest.mark.parametrize(
    ("line", "nodes", "ranks", "program"),
    [
        ("srun ./train -N 64", 4, "auto", "./train"),
        ("srun train -n 64 --ntasks-per-node 3", 4, "auto", "train"),
        ("srun -lN2 -n16 ./train", 2, "8", "./train"),
        ("srun -ulK -N 2 --tasks-per-node 4 ./train", 2, "4", "./train"),
        ("srun --nodes=2-4 --ntasks-per-n=4 -- ./train", 2, "4", "./train"),
        ("srun -n1 ./train", 1, "1", "./train"),
        ("srun -K1 --exclusive --pty ./train -N 64", 4, "auto", "./train"),
        ("srun --kill-on-bad-exit ./train -N 64", 4, "auto", "./train"),
        ("srun -J python -o torchrun --comment '-N 64' ./train", 4, "auto", "./train"),
        ("srun --a-plugins-option x -N2 python t.py -N 64", 2, "auto", "t.py"),
        ("srun --a-plugins-switch python t.py -N 64", 4, "auto", "t.py"),
        ("srun --a-plugins-switch ./train -N 64", 4, "auto", None),
        ("srun -N1 ./server : -N64 ./train", 1, "auto", None),
        ("srun --multi-prog tasks.conf -N 64", 4, "auto", None),
        ("mpirun -np 2 ./train -np 64 -H a,b", 1, "2", "./train"),
        ("mpirun --allow-run-as-root -mca btl ^openib -bind-to none -np 4 -N 2 ./train", 2, "2", "./train"),
        ("mpiexec -genv A 1 -ppn 2 -n 4 ./train", 2, "2", "./train"),
        ("timeout -s INT -k 5 1h nice -n 5 taskset -c 0-3 stdbuf -oL srun -N2 ./train", 2, "auto", "./train"),
        ("nice -10 time -f python nohup srun -N2 ./train", 2, "auto", "./train"),
    ],
)
def test_a_programs_options_are_not_the_wrappers(line, nodes, ranks, program):
    check(read(line, **BATCH)[0], nnodes=nodes, nproc_per_node=ranks, entry_script=program)


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        ("srun", {"A": "in", "B": "in"}),
        ("srun --export ALL,A=new,C=new", {"A": "in", "B": "in", "C": "new"}),
        ("srun --export=NONE", {}),
        ("srun --export=NIL", {}),
        ("srun --export=", {}),
        ("srun --export A=new,B", {"A": "new", "B": "in"}),
        ("srun --export=A=new,none,ALL", {"A": "new"}),
        ("srun --export=A=1 --exp=C=2", {"C": "2"}),
        ("""srun '--export="C=a,b",A=1'""", {"A": "1", "C": "a,b"}),
        ("env SLURM_EXPORT_ENV=NONE srun", {}),
        ("env SLURM_EXPORT_ENV=NONE srun --export=all", {"A": "in", "B": "in"}),
        ("env SLURM_EXPORT_ENV=NONE SRUN_EXPORT_ENV=B srun", {"B": "in"}),
        ("mpirun -x A=new -x B", {"A": "new", "B": "in"}),
        ("mpirun --mca mca_base_env_list 'A=1;C=2'", {"A": "1", "B": "in", "C": "2"}),
        ("mpiexec -genvlist B -env C 1", {"B": "in", "C": "1"}),
        ("env -iu A C=1", {"C": "1"}),
        ("env - C=1", {"C": "1"}),
        ("env --uns=A -vu B", {}),
        ("env -S '-u A C=1'", {"B": "in", "C": "1"}),
        ("sudo -u me C=1", {"C": "1"}),
        ("sudo -EH", {"A": "in", "B": "in"}),
        ("sudo --preserve-env=B", {"B": "in"}),
        ("A=new", {"A": "new", "B": "in"}),
    ],
)
def test_the_variables_that_the_ranks_get(wrapper, expected):
    _, variables = read(f"{wrapper} ./train --export=A=own -x B=own", A="in", B="in", **BATCH)
    assert {name: value for name, value in variables.items() if len(name) == 1} == expected


@pytest.mark.parametrize(
    "line",
    [
        f"srun --export=NONE {TORCHRUN}",
        f"srun --export {NAME}=eth0 {TORCHRUN}",
        f"srun --export ALL,{NAME}=eth0 {TORCHRUN}",
        f"srun --task-prolog=./settings {TORCHRUN}",
        f"srun env {NAME}=eth0 {TORCHRUN}",
        f"mpirun -np 1 -x {NAME}=eth0 {TORCHRUN}",
        f"mpiexec -n 1 -genv {NAME} eth0 {TORCHRUN}",
        f"env -vu {NAME} {TORCHRUN}",
        f"sudo {TORCHRUN}",
        f"direnv exec . {TORCHRUN}",
        f"conda run -n torchrun --no-capture-output {TORCHRUN}",
        f"uv run --env-file .env {TORCHRUN}",
        f"bash -euo pipefail -c 'unset {NAME}; {TORCHRUN}'",
        f"bash -c 'export $(cat .env); {TORCHRUN}'",
        f"bash -c 'export -n {NAME}; {TORCHRUN}'",
        f"bash -c 'declare -x {NAME}=eth0; {TORCHRUN}'",
        f"bash -c 'env {NAME}=$(./pick) {TORCHRUN}'",
        f"bash -c 'srun hostname; export {NAME}=eth0; srun {TORCHRUN}'",
        f"torchrun --standalone --no-python env {NAME}=eth0 python t.py",
        f"env BASH_ENV=./settings bash -c '{TORCHRUN}'",
        f"zsh -c '{TORCHRUN}'",
        f"bash -c 'exec -c {TORCHRUN}'",
        f"bash -c 'printf -v {NAME} eth%d 0; {TORCHRUN}'",
        f"bash -c '{TORCHRUN} || {NAME}=eth0 {TORCHRUN}'",
        f"bash -c '{TORCHRUN} | tee log || {{ export {NAME}=eth0; {TORCHRUN}; }}'",
        f"bash -c 'srun python t.py || {NAME}=ib8 srun python t.py'",
        f"bash start -c '{TORCHRUN}'",
        f"'{NAME}=eth0 {TORCHRUN}'",
    ],
)
def test_a_value_that_the_job_may_not_get_stops_nothing(line):
    assert failures(line, env={NAME: "ib9", **BATCH}) == []


@pytest.mark.parametrize(
    "wrapper",
    ["", "srun -l", "srun --export=ALL,A=1", f"srun --export={NAME}", "mpirun -np 1", "timeout 1h", "env -uA"],
)
def test_a_value_that_the_job_gets_still_does(wrapper):
    assert failures(f"{wrapper} {TORCHRUN}", env={NAME: "ib9", **BATCH}) == ["net.nccl_interface"]


@pytest.mark.parametrize(
    "line",
    [
        f"bash -c '{TORCHRUN}'",
        f"env BASH_ENV= bash -c 'exec {TORCHRUN}'",
        f"env BASH_ENV=./settings sh -c '{TORCHRUN}'",
        f"bash -c 'printf %s -v; {TORCHRUN}'",
        f"bash -c '{TORCHRUN} || {{ echo failed; exit 1; }}'",
    ],
)
def test_a_shell_that_changes_nothing_leaves_no_doubt(line):
    assert failures(line, env={NAME: "ib9", **BATCH}) == ["net.nccl_interface"]


def test_srun_keeps_an_inherited_value_and_the_user_is_told():
    job, variables = read(f"srun --export ALL,{NAME}=eth0 {TORCHRUN}", **{NAME: "ib9"}, **BATCH)
    found = results(node(variables, job=job))["net.nccl_interface"]
    assert (found.status, job.sets) == ("warn", ()) and f"srun keeps the inherited {NAME}" in found.summary
    assert failures(f"srun --export ALL,{NAME}=ib9 {TORCHRUN}", env=BATCH) == ["net.nccl_interface"]


def test_slurm_chooses_a_steps_gpus():
    assert "CUDA_VISIBLE_DEVICES" not in read("srun --gres=gpu:2 ./t", CUDA_VISIBLE_DEVICES="0", **BATCH)[1]
    assert "CUDA_VISIBLE_DEVICES" in read("srun ./t", CUDA_VISIBLE_DEVICES="0", SLURM_GPUS_ON_NODE="1", **BATCH)[1]


@pytest.mark.parametrize(
    ("wrapper", "binds"), [("--mem=0", True), ("-al", True), ("--physcpubind 0", False), ("-N 0", False)]
)
def test_numactls_own_options(wrapper, binds):
    check(read(f"numactl {wrapper} ./train -m model -l 3")[0], binds_memory=binds, entry_script="./train")


@pytest.mark.parametrize(
    ("line", "script"),
    [
        ("sh -c 'cd /w && cd src && torchrun t.py'", "/w/src/t.py"),
        ("sh -c 'cd ~/w; python t.py'", "/h/w/t.py"),
        ("sh -c 'cd $(dirname x); python t.py'", None),
        ("env -C /w python t.py", "/w/t.py"),
        ("srun -D /w ./train", "/w/./train"),
        ("uv run --with python --directory /w t.py", "/w/t.py"),
        ("python -W ignore t.py -m x -c y", "t.py"),
    ],
)
def test_the_script_is_looked_for_where_the_job_runs(line, script):
    assert read(line, HOME="/h")[0].entry_script == script


WORKER = "torchrun --nnodes 2 --node-rank 2 --master-addr 10.0.0.1 t.py"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"sh -c '[ $RANK = 0 ] && {WORKER}'", []),
        (f"sh -c 'if false\nthen\n{WORKER}\nfi'", []),
        (f"sh -c 'echo; {WORKER}'", ["launch.ranks"]),
        ("sh -c '. ./env.sh; torchrun --node-rank 1 --master-port 5 t.py'", []),
        ("sh -c 'torchrun --node-rank 1 --master-port 5 t.py'", ["launch.ranks"]),
        ("sh -c '. ./env.sh; torchrun --nnodes 2 --node-rank 1 t.py'", []),
        ("sh -c 'torchrun --nnodes 2 --node-rank 1 t.py'", ["launch.master"]),
        ("env CUDA_VISIBLE_DEVICES=1 torchrun --nnodes 2 --node-rank 1 t.py", []),
        ("sh -c 'N=1; . ./env.sh; torchrun --nnodes $N --node-rank 1 --master-port 5 t.py'", []),
        ("env PET_NNODES= ./serve", []),
        ("env PET_NNODES= torchrun t.py", ["launch.command"]),
        ("env RANK=2 WORLD_SIZE=2 bash start.sh", []),
        ("env RANK=2 WORLD_SIZE=2 python t.py", ["launch.ranks"]),
        ("env NCCL_MULTI_RANK_GPU_ENABLE=1 torchrun --standalone --nproc-per-node 4 t.py", []),
        ("torchrun --standalone --nproc-per-node 4 t.py", ["launch.gpus"]),
    ],
)
def test_a_failure_needs_a_line_that_surely_runs_as_read(line, expected):
    assert [id for id in failures(line) if id.startswith("launch.")] == expected


def test_a_launcher_after_the_end_of_a_branch_is_no_guess():
    assert read(f"sh -c 'if false; then echo; fi; {WORKER}'")[0].guessed == ()


@pytest.mark.parametrize(("id", "expected"), [("7", ["launch.ranks"]), ("shared", [])])
def test_other_slurm_jobs_may_join_unless_the_id_is_this_ones(id, expected):
    line = f"torchrun --nnodes 8 --rdzv-backend c10d --rdzv-endpoint 10.0.0.1:29500 --rdzv-id {id} t.py"
    assert failures(line, env=BATCH) == expected


def test_tasks_that_are_no_ranks_need_no_gpu_each():
    step = {**BATCH, "SLURM_STEP_ID": "0", "SLURM_NODEID": "0", "SLURM_STEP_TASKS_PER_NODE": "32(x4)"}
    assert "launch.gpus" in failures("python t.py", env=step, **gpus(gpu(0), gpu(1)))
    assert "launch.gpus" not in failures("python t.py", env=step, entry_script={"starts_group": False})


def test_a_step_of_one_node_jobs_has_no_node_rank():
    job, _ = read("python t.py", SLURM_STEP_ID="0", SLURM_NODEID="3", **BATCH)
    assert [apply_flags(job, JobFlags((nodes, nodes))).node_rank for nodes in (1, 4)] == [None, 3]


@pytest.mark.parametrize(
    "line",
    [
        "'torchrun --standalone t.py --hf_token SWORDFISH'",
        "'HF_TOKEN=SWORDFISH python t.py'",
        "HF_TOKEN=SWORDFISH python t.py",
        "HF_TOKEN=SWORDFISH",
        "HF_TOKEN= SWORDFISH python t.py",
        "'HF_TOKEN=x SWORDFISH /usr/bin/python' t.py",
        "'SWORDFISH /usr/bin/torchrun' t.py",
        "torchrun 't.py --hf_token SWORDFISH'",
        "torchrun '--nnodes=2 t.py --hf_token SWORDFISH'",
        "torchrun --nproc-per-node=SWORDFISH-1 --node-rank SWORDFISH t.py",
        "torchrun --nnodes 2 --rdzv-endpoint 'n0:1 --token SWORDFISH' --local-addr me:SWORDFISH@n0 t.py",
        "accelerate launch --num_machines 2 --main_process_ip me:SWORDFISH@n0 t.py",
        "deepspeed --no_ssh --num_nodes 2 --master_addr 'n0 SWORDFISH' t.py",
        "python https://me:SWORDFISH@host/t.py",
        "srun --unknown x SWORDFISH",
        "sh -c '(SWORDFISH); python t.py'",
    ],
)
def test_no_other_word_of_the_line_reaches_a_snapshot(line):
    finished = preflight("snapshot", "--", *shlex.split(line))
    assert finished.returncode == 0 and '"has_command": true' in finished.stdout
    assert "SWORD" not in finished.stdout + finished.stderr


def test_a_real_path_with_a_space_is_kept():
    job, _ = read_job(["python", "my work/t.py"], {}, lambda path: "" if path == "my work/t.py" else False)
    assert job.entry_script == "my work/t.py"
