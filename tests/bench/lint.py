"""The wall time of `preflight lint` on a batch script of 300 lines."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS, MOST_SECONDS = 20, 0.3
HEAD = """#!/bin/bash
#SBATCH --nodes=16
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export NCCL_DEBUG=WARN
log() { echo "$(date) $*"; }
OPTIONS=()
"""
PART = """# the settings of part @
SIZE_@=${SIZE_@:-$((SLURM_NNODES * 8))}
FOLDER_@="$SCRATCH/runs/$SLURM_JOB_ID/@"
if [ -d "$FOLDER_@" ]; then
    log "resuming from $FOLDER_@"
else
    mkdir -p "$FOLDER_@"
fi
OPTIONS+=(--size-@ "$SIZE_@" --folder-@ "$FOLDER_@")

"""
TAIL = """LAUNCH="torchrun --nnodes $SLURM_NNODES --nproc-per-node 8 --master-addr $MASTER_ADDR"
srun bash -c "$LAUNCH --node-rank $SLURM_NODEID train.py ${OPTIONS[*]}"
"""
SCRIPT = HEAD + "".join(PART.replace("@", str(at)) for at in range(29)) + TAIL
assert SCRIPT.count("\n") == 300


def measure(path):
    start = time.perf_counter()
    finished = subprocess.run([Path(sys.executable).with_name("preflight"), "lint", path], capture_output=True)
    assert b"every node gets 0" in finished.stdout, finished
    return time.perf_counter() - start


with tempfile.NamedTemporaryFile("w", suffix=".sbatch") as file:
    file.write(SCRIPT)
    file.flush()
    seconds = statistics.median(measure(file.name) for _ in range(ROUNDS))
print(f"lint of 300 lines: {1000 * seconds:.0f} ms (median of {ROUNDS}; at most {1000 * MOST_SECONDS:.0f})")
sys.exit(seconds > MOST_SECONDS)
