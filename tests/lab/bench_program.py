"""What the `program` family adds to a check. It installs transformers, and `make bench` runs it as root."""

import statistics
import subprocess
import time

from tests.lab.kit import CACHE

ROUNDS, PACKAGES, MOST_MS = 30, 300, 60
SCRIPT = """import argparse, json, logging, os
import numpy as np
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed
from helpers import step0
"""
FUNCTION = '''
def step{}(model, batch, optimizer):
    """One step."""
    loss = model(**batch, use_cache=False).loss  # the mean
    logging.info("loss %s", loss.item())
    return optimizer.step(), loss.backward()
'''


def test_the_familys_share_of_a_check(lab, installation):
    environment = lab.out / "env"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", environment], check=True)
    (site,) = environment.glob("lib/python*/site-packages")
    (torchs,) = CACHE.glob("torch/lib/python*/site-packages")
    (site / "torch.pth").write_text(f"{torchs}\n")
    python = environment / "bin/python"
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--no-compile", "transformers", "accelerate"], check=True
    )
    for number in range(PACKAGES - sum(len(list(each.glob("*.dist-info"))) for each in (site, torchs))):
        for name in (f"filler{number}", f"filler{number}-1.dist-info"):
            (site / name).mkdir()
    functions = "".join(map(FUNCTION.format, range(100)))
    (lab.out / "train.py").write_text(SCRIPT + functions)
    (lab.out / "helpers.py").write_text(functions)

    # With no command, the job's Python, torch and NCCL are still read, and the family has nothing to do.
    launch = [
        installation / "bin/preflight",
        "check",
        "-v",
        "--",
        python,
        "-m",
        "torch.distributed.run",
        "--standalone",
    ]
    commands = {"--python": [*launch[:3], "--python", python], "whole": [*launch, "train.py", "--output_dir", "out"]}

    def seconds(command):
        start = time.perf_counter()
        output = subprocess.run(command, env=lab.variables, cwd=lab.out, capture_output=True, text=True).stdout
        assert ("its imports can be found" in output) == (command is commands["whole"]), output
        return time.perf_counter() - start

    rounds = [[seconds(command) for command in commands.values()] for _ in range(ROUNDS)]
    without, whole = (1000 * statistics.median(times) for times in zip(*rounds))
    print(f"\nwithout a launch command {without:.0f} ms, with one {whole:.0f} ms (median of {ROUNDS})")
    assert whole - without <= MOST_MS
