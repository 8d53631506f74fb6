"""Each kind of mistake really fails or hangs under Slurm, lint names it beforehand, and the mended script runs."""

import os

from preflight.lint.script.reading import follow
from preflight.syntax.bash.text import is_known

SOUND = """#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export GLOO_SOCKET_IFNAME=eth0
srun bash -c 'torchrun --nnodes=2 --master-addr=$MASTER_ADDR --node-rank=$SLURM_NODEID $LAB/programs/all_reduce.py'
"""
PROGRAM = " $LAB/programs/all_reduce.py"
# the check, and the change to the script
QUICK = {
    "crlf": ("launch.sbatch", "\n", "\r\n"),
    "variable-in-directive": ("launch.sbatch", "--nodes=2", "--nodes=$N"),
    "misspelt-directive": ("launch.sbatch", "--ntasks-per-node", "--ntasks_per_node"),
    "space-in-directive": ("launch.sbatch", "--nodes=2", "--nodes = 2"),
    "export": (
        "launch.export",
        "srun bash -c 'torchrun",
        "srun --export=A=1 torchrun --nnodes=2 --rdzv-backend=c10d --rdzv-endpoint=$MASTER_ADDR" + PROGRAM + " #",
    ),
    "batch-shell-rank": ("launch.ranks", "'", '"'),
}
# A hang is only seen by waiting, so these are for LAB_EVERY_MISTAKE=1.
SLOW = {
    "tasks": ("launch.tasks", "per-node=1", "per-node=2"),
    "too-many-nnodes": ("launch.ranks", "--nnodes=2", "--nnodes=3"),
    "no-nnodes": ("launch.ranks", "--nnodes=2", ""),
    "after-the-script": ("launch.command", "torchrun", "torchrun" + PROGRAM),
    "no-srun": ("launch.srun", "srun ", ""),
    "loopback": ("launch.master", "=$MASTER_ADDR", "=localhost"),
    "own-hostname": ("launch.master", "=$MASTER_ADDR", "=$(hostname)"),
    "empty-endpoint": ("launch.command", "--master-addr=$MASTER_ADDR", "--rdzv-endpoint=:29500"),
    "near-miss": ("launch.variables", "=$MASTER_ADDR", "=$MASTER_ADRR"),
    "not-exported": ("launch.variables", "export MASTER", "MASTER"),
    "late-directive": ("launch.sbatch", "bash\n", "bash\nset -e\n"),
    "inherited-export": ("launch.export", "--nodes=2", "--nodes=2 --export=LAB"),
    "lost-backslash": ("launch.command", " --master-addr", "\n --master-addr"),
}
MISTAKES = QUICK | SLOW if os.environ.get("LAB_EVERY_MISTAKE") else QUICK

# A mistake is given twice the time that the sound script took. `sbatch --wait` looks too seldom.
STAGE = """CONF=KillWait=1; . $LAB/slurm.sh
completes() {
    local job end=$((SECONDS + $2))
    job=$(user sbatch --parsable -o $1.log $1.sbatch) || return
    while on n1 squeue -h -j $job | grep -q . && [ $SECONDS -lt $end ]; do sleep 0.3; done
    on n1 scontrol show job $job | grep -q JobState=COMPLETED
}
submit() {
    record $1.lint preflight lint --format json $1.sbatch
    record $1 completes $1 $2
    on n1 scancel --user nobody
    until_idle 2
}
SECONDS=0; submit sound 200; limit=$((2 * SECONDS))
"""


def test_what_lint_names_fails_and_the_sound_script_runs(lab):
    (lab.out / "sound.sbatch").write_text(SOUND)
    for name, (_, right, wrong) in MISTAKES.items():
        (lab.out / f"{name}.sbatch").write_bytes(SOUND.replace(right, wrong).encode())
    lab.run(STAGE + "".join(f"submit {name} $limit\n" for name in MISTAKES), seconds=100 * len(MISTAKES))

    def outcome(name):
        log = lab.out / f"{name}.log"
        named = [each["id"] for each in lab.report(f"{name}.lint")["results"] if each["status"] in ("fail", "warn")]
        return named, lab.status(name) == 0 and log.read_text().count("sum 2") == 2

    assert outcome("sound") == ([], True)
    assert {name: outcome(name) for name in MISTAKES} == {name: ([each[0]], False) for name, each in MISTAKES.items()}


def test_the_variables_that_lint_claims_are_slurms(lab):
    directives = ["-N2", "-N 2 --ntasks-per-node=2", "-N2 -n4 -c1", "-n 4 --tasks-per-node 2"]

    names = "NNODES JOB_NUM_NODES NTASKS NTASKS_PER_NODE TASKS_PER_NODE CPUS_PER_TASK NODEID PROCID LOCALID".split()
    show = "/bin/show " + " ".join(f'"$SLURM_{name}"' for name in names)
    steps = ["", "srun", "srun -N1 -n1", "srun -n2"]
    body = "".join(f"{step} bash -c '{show} {at}'\n" for at, step in enumerate(steps))
    scripts = [f"#!/bin/bash\n#SBATCH {each}\n{body}" for each in directives]
    for at, script in enumerate(scripts):
        (lab.out / f"{at}.sbatch").write_text(script.replace("/bin/show", "$OUT/show"))
    (lab.out / "show").write_text('#!/bin/bash\nIFS=,; echo "$*"\n')
    (lab.out / "show").chmod(0o755)
    submitted = "".join(f"user sbatch -o {at}.log {at}.sbatch\n" for at in range(len(scripts)))
    lab.run(f"CONF=' '; . $LAB/slurm.sh\n{submitted}while on n1 squeue -h | grep -q .; do sleep 0.3; done", seconds=300)
    for at, script in enumerate(scripts):
        printed = [line.split(",") for line in (lab.out / f"{at}.log").read_text().splitlines()]
        claims = [start.words[1:] for start in follow("job", script)[1].events]
        assert len(claims) == 6
        for claim in claims:
            agree = (all(ours == real or not is_known(ours) for ours, real in zip(claim, line)) for line in printed)
            assert any(agree), (script, claim, printed)
