"""A wrapper means the same to `check` and to `container`."""

import itertools

import pytest

from preflight.containers.projection.job import read_container_job
from preflight.containers.readers.line import read_line
from preflight.job import read_job

CALLERS = [{"A": "in", "B": "in"}, {"A": "in", "SLURM_JOB_NUM_NODES": "4", "SLURM_NTASKS_PER_NODE": "2"}]
AHEAD = ["", "C=1", "env -iu B C=1", "sudo --preserve-env=A", "timeout -s INT 1h nice -5", "env SLURM_EXPORT_ENV=B"]
SRUN = """-lN2 -n16|-N 2|--nodes=2-4 --ntasks-per-n=4|-n16 --tasks-per-node 8|-w n[1-3] -n 6|-n 32|-n1|-N2 -n2
    |-K -N3 -n7|--ntasks-per-node 8|-u|-N2 --export=NONE|--export ALL,A=new,C=new|--exp=B,C=2 -J docker --pty"""
MPIRUN = "-np 16 -H a:8,b:8|-np 4|-n 4 -ppn 2 -genv A 1|-np 16 --map-by ppr:8:node -x C=2|-mca btl ^openib -N 2 -np 4"


def meaning(job, variables):
    return job.nnodes, job.nproc_per_node, [variables.get(name) for name in "ABC"]


@pytest.mark.parametrize(
    ("spreader", "options", "container"),
    [("srun", SRUN, "--container-image I"), ("srun", SRUN, "apptainer exec I"), ("mpirun", MPIRUN, "apptainer run I")],
    ids=["pyxis", "srun", "mpirun"],
)
def test_check_and_container_agree(spreader, options, container):
    for caller, ahead, given in itertools.product(CALLERS, AHEAD, options.split("|")):
        start = f"{ahead} {spreader} {given}"
        bare = read_job(f"{start} python t.py -N 64".split(), caller, lambda _: False)
        contained = read_container_job(read_line(f"{start} {container} python t.py -N 64".split(), caller).config)
        assert meaning(*contained) == meaning(*bare), (start, caller)
