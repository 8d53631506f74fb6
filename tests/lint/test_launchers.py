"""Batch scripts for each launcher, as people write them. In each, [wrong|right] marks the mistake and its mend."""

import json
import re

import pytest

from preflight.cli import run_cli
from tests.kit import tree

HEAD = "#!/bin/bash\n#SBATCH -N 2\n#SBATCH --gres=gpu:8\n"
MASTER = 'MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)\n'
PER_NODE = HEAD + "#SBATCH --ntasks-per-node=1\n" + MASTER
PER_GPU = HEAD + "#SBATCH --ntasks-per-node=8\n"
TORCHRUN = "torchrun --nnodes 2 --nproc_per_node 8 --rdzv_backend c10d --rdzv_endpoint $MASTER_ADDR:29400"
ACCELERATE = PER_NODE + (
    'srun bash -c "accelerate launch --config_file configs/a.yaml --main_process_ip $MASTER_ADDR \\\n'
    '  --machine_rank \\$SLURM_NODEID train.py"\n'
)
DEEPSPEED = (
    '{\n  "train_batch_size": %s,\n  "train_micro_batch_size_per_gpu": %s,\n  "gradient_accumulation_steps": %s\n}\n'
)
ONE_NODE = "#!/bin/bash\n#SBATCH -N 1\n#SBATCH --gpus-per-node=4\n"

PAIRS = {
    "accelerate's processes": (
        "launch.gpus",
        ACCELERATE,
        {"configs/a.yaml": "distributed_type: FSDP\nnum_machines: 2\nnum_processes: [32|16]\n"},
    ),
    "accelerate's machines": (
        "launch.ranks",
        ACCELERATE,
        {"configs/a.yaml": "distributed_type: MULTI_GPU\nnum_machines: [4|2]\nnum_processes: 16\n"},
    ),
    "accelerate's processes on each machine": (
        "launch.gpus",
        ACCELERATE,
        {"configs/a.yaml": "distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: [8|16]\n"},
    ),
    "accelerate's key": (
        "launch.config",
        ACCELERATE,
        {"configs/a.yaml": "distributed_type: MULTI_GPU\n[num_machine|num_machines]: 2\nnum_processes: 16\n"},
    ),
    "DeepSpeed behind accelerate": (
        "launch.batch",
        ACCELERATE,
        {
            "configs/a.yaml": "distributed_type: DEEPSPEED\nnum_machines: 2\nnum_processes: 16\ndeepspeed_config:\n"
            "  deepspeed_multinode_launcher: standard\n  deepspeed_config_file: configs/ds.json\n",
            "configs/ds.json": DEEPSPEED % ("[256|128]", 4, 2),
        },
    ),
    "DeepSpeed behind torchrun": (
        "launch.batch",
        PER_NODE + f"DS=ds.json\nsrun {TORCHRUN} train.py --deepspeed $DS --per_device_train_batch_size 4\n",
        {"ds.json": DEEPSPEED % ("[64|128]", '"auto"', 2)},
    ),
    "DeepSpeed's JSON in a here-document": (
        "launch.batch",
        ONE_NODE + "MICRO=4\ncat > ds.json <<EOF\n" + DEEPSPEED % ("[64|32]", "$MICRO", 2) + "EOF\n"
        "deepspeed train.py --deepspeed --deepspeed_config ds.json\n",
        {},
    ),
    "deepspeed's GPUs": ("launch.gpus", ONE_NODE + "deepspeed --num_gpus [8|4] train.py\n", {}),
    "deepspeed's hostfile": (
        "launch.config",
        HEAD + "deepspeed --hostfile hosts train.py\n",
        {"hosts": "n1 slots=8\nn2 [8|slots=8]\n"},
    ),
    "deepspeed's slots": (
        "launch.gpus",
        HEAD + "deepspeed --hostfile hosts train.py\n",
        {"hosts": "n1 slots=[16|8]\nn2 slots=[16|8]\n"},
    ),
    "Lightning's devices": (
        "launch.lightning",
        PER_GPU + "srun python main.py fit \\\n  --trainer.devices=[4|8] \\\n  --trainer.num_nodes=2\n",
        {},
    ),
    "Lightning's nodes": (
        "launch.lightning",
        PER_GPU + "srun python main.py trainer.devices=8 trainer.num_nodes=[1|$SLURM_NNODES]\n",
        {},
    ),
    "Lightning's tasks": (
        "launch.lightning",
        HEAD + "#SBATCH --ntasks-per-node=[1|8]\nsrun python main.py trainer.devices=8 trainer.num_nodes=2\n",
        {},
    ),
    "Lightning with --ntasks": (
        "launch.lightning",
        HEAD + "#SBATCH [--ntasks=16|--ntasks-per-node=8]\nsrun python main.py trainer.devices=8 trainer.num_nodes=2\n",
        {},
    ),
    "Megatron under srun": (
        "launch.parallel",
        PER_GPU + "TP=[32|8]\nARGS=(--tensor-model-parallel-size $TP --pipeline-model-parallel-size 2)\n"
        'srun --container-image=nemo.sqsh python pretrain_gpt.py "${ARGS[@]}" --data-path $DATA\n',
        {},
    ),
    "Megatron's batch": (
        "launch.batch",
        PER_NODE + 'ARGS="--tensor-model-parallel-size 2 --micro-batch-size 4\n  --global-batch-size [48|64]"\n'
        f"srun {TORCHRUN} pretrain_gpt.py $ARGS\n",
        {},
    ),
    "Megatron in Apptainer": (
        "launch.parallel",
        PER_NODE + f"srun apptainer exec --nv $IMAGE {TORCHRUN} gpt.py --tensor-model-parallel-size [3|4]\n",
        {},
    ),
    "torchrun in Docker": (
        "launch.gpus",
        ONE_NODE + "docker run --rm --gpus all --ipc=host I torchrun --standalone --nproc_per_node=[8|4] t.py\n",
        {},
    ),
    "Docker's shared memory": (
        "shm.size",
        "#!/bin/bash\ndocker run [--rm|--ipc=host] --gpus 4 -v $PWD:/w I \\\n  torchrun --nproc_per_node=4 t.py\n",
        {},
    ),
    "Docker's GPUs": (
        "launch.gpus",
        "#!/bin/bash\ndocker run --ipc=host --gpus 4 I \\\n  torchrun --nproc_per_node=[8|4] t.py\n",
        {},
    ),
    "mpirun's processes": ("launch.slots", PER_GPU + "module load mpi\nmpirun -np [32|16] -x PATH python t.py\n", {}),
    "mpirun's ranks on each node": (
        "launch.gpus",
        HEAD + "#SBATCH --ntasks-per-node=16\nmpirun -np [32 -N 16|16 -N 8] -x PATH python t.py\n",
        {},
    ),
    "vLLM": ("launch.server", ONE_NODE + "TP=[8|4]\nvllm serve $MODEL --tensor-parallel-size $TP\n", {}),
    "SGLang": ("launch.server", ONE_NODE + "srun python3 -m sglang.launch_server --tp [4|2] --dp 2\n", {}),
    "NCCL's setting": ("nccl.values", PER_GPU + "export NCCL_DEBUG=[1|INFO]\nsrun python t.py\n", {}),
}
MARK = r"\[([^][|\n]+)\|([^][|\n]+)\]"


def problems(files, side, folder, capsys):
    tree(folder, {name: re.sub(MARK, rf"\{side}", text) for name, text in files.items()})
    run_cli(["lint", "--format", "json", *(name for name in files if "." in name)])
    report = json.loads(capsys.readouterr().out)
    assert not report.get("unreadable")
    return [each for each in report["results"] if each["status"] in ("fail", "warn")]


@pytest.mark.parametrize("name", PAIRS)
def test_one_finding_at_the_mistake_and_none_once_it_is_mended(name, tmp_path, monkeypatch, capsys):
    id, script, others = PAIRS[name]
    files = {"job.sbatch": script, **others}
    monkeypatch.chdir(tmp_path)
    marks = [
        (file, text[: mark.start()].count("\n") + 1) for file, text in files.items() if (mark := re.search(MARK, text))
    ]
    found = problems(files, 1, tmp_path, capsys)
    assert [(each["id"], each["location"]["file"], each["location"]["line"]) for each in found] == [(id, *marks[0])]
    assert problems(files, 2, tmp_path, capsys) == []
