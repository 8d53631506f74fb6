"""Of a script's arguments, the job keeps the paths that checks need and nothing else."""

import shlex

import pytest

from preflight.job import read_job


def job_of(line):
    return read_job(shlex.split(line), {"HOME": "/home/u", "PATH": "/bin"}, lambda _: False)[0]


@pytest.mark.parametrize(
    ("line", "outputs", "config_files"),
    [
        ("torchrun t.py --output_dir out --deepspeed ds.json", {"--output_dir": "out"}, {"--deepspeed": "ds.json"}),
        ("python t.py --save-dir=/s --config c.yaml --lr 1", {"--save-dir": "/s"}, {"--config": "c.yaml"}),
        ("python -m a.b --save /ckpt --load /old", {"--save": "/ckpt"}, {}),
        ("./t.py trainer.default_root_dir=~/runs", {"trainer.default_root_dir": "/home/u/runs"}, {}),
        ("sh -c 'cd /w && python t.py --out-dir o --cfg a.py'", {"--out-dir": "/w/o"}, {"--cfg": "/w/a.py"}),
        ("python t.py --output_dir a --output_dir b", {"--output_dir": "b"}, {}),
        ("python t.py --output_dir out --help", {}, {}),
        ("python t.py --save best --output json --config base --deepspeed --log_dir --seed 1", {}, {}),
        ("python t.py --output_dir s3://key:secret@bucket/x --config https://h/c.yaml", {}, {}),
        ("python t.py 'output_dir=${root}/x' --log_dir None --config a.yaml,b.yaml", {}, {}),
        ("sh -c 'python t.py --output_dir /runs/$(date +%s)'", {}, {}),
        ("sh -c 'cd $(mktemp -d); python t.py --output_dir out'", {}, {}),
    ],
)
def test_paths(line, outputs, config_files):
    job = job_of(line)
    assert (dict(job.outputs), dict(job.config_files)) == (outputs, config_files)


def test_no_other_argument_is_kept():
    assert "hunter" not in repr(job_of("python t.py --token hunter/2 hunter --data_dir /hunter --output_dir out"))


@pytest.mark.parametrize(
    ("options", "lacks"),
    [
        ("--container-image=i --export=A=1", ("HOME", "PATH")),
        ("--container-image=i --export=PATH,A=1", ("HOME",)),
        ("--container-image=i --export=ALL,A=1", ()),
        ("--container-image=i", ()),
        ("--export=A=1", ()),
    ],
)
def test_what_srun_keeps_from_a_container(options, lacks):
    assert job_of(f"srun {options} python t.py").container_lacks == lacks
