"""Each case is a launch line, read with the files below and judged on a node with eight GPUs."""

import json
import shlex

import pytest

from preflight.job import read_job
from preflight.syntax.words import UNKNOWN
from tests.checks.cases import case, judged, table
from tests.kit import gpu, gpus


def deepspeed(batch, micro, steps, **more):
    keys = {"train_batch_size": batch, "train_micro_batch_size_per_gpu": micro, "gradient_accumulation_steps": steps}
    return json.dumps({**{key: value for key, value in keys.items() if value}, **more}, indent=1)


TWO_MACHINES = "distributed_type: MULTI_GPU\nnum_machines: 2\nnum_processes: 16\nmachine_rank: 1\n"
FILES = {
    "two.yaml": TWO_MACHINES + "main_process_ip: n0\n",
    "no-master.yaml": TWO_MACHINES,
    "slip.yaml": "distributed_type: MULTI_GPU\nnum_process: 8\n",
    "new-key.yaml": "distributed_type: MULTI_GPU\nnum_processes: 8\nquantum_config: {}\n",
    "no-type.yaml": "num_processes: 8\n",
    "small.yaml": "distributed_type: multi_gpu\nnum_processes: 8\n",
    "single.yaml": "distributed_type: 'NO'\nnum_processes: 8\n",
    "broken.yaml": "distributed_type: MULTI_GPU\n  num_processes: 8\n",
    "zero.yaml": "distributed_type: DEEPSPEED\nnum_processes: 8\ndeepspeed_config:\n  deepspeed_config_file: 60.json\n",
    "hosts": "# two nodes\nn0 slots=8\nn1 slots=4\n",
    "bare-hosts": "n0\nn1\n",
    "twice": "n0 slots=8\nn0 slots=8\n",
    **{f"{batch}.json": deepspeed(batch, 4, 2) for batch in (32, 60, 64, 96, 128)},
    "auto.json": deepspeed("auto", "auto", "auto"),
    "64-auto.json": deepspeed(64, "auto", "auto"),
    "micro-4.json": deepspeed("auto", 4, "auto"),
    "only-60.json": deepspeed(60, None, None),
    "elastic.json": deepspeed(60, 4, 2, elasticity={"enabled": True}),
    "both.json": deepspeed(64, 4, 2, fp16={"enabled": True}, bf16={"enabled": True}),
    "either.json": deepspeed(64, 4, 2, fp16={"enabled": "auto"}, bf16={"enabled": True}),
    "config.json": '{"train_batch_size": 7, "lr": 1}',
    "hjson.json": "{train_batch_size: 64,}",
}
BATCH = {"SLURM_JOB_NUM_NODES": "2", "SLURM_NTASKS": "16", "SLURM_NTASKS_PER_NODE": "8", "SLURMD_NODENAME": "n0"}
TASK = {**BATCH, "SLURM_STEP_ID": "0", "SLURM_NODEID": "1", "SLURM_STEP_TASKS_PER_NODE": "8(x2)"}
EIGHT = "torchrun --standalone --nproc-per-node 8 t.py"
HF = "--per_device_train_batch_size"
TP, PP = "--tensor-model-parallel-size", "--pipeline-model-parallel-size"


def line(id, status, text, says="", env=None):
    words = [word.replace("$X", UNKNOWN) for word in shlex.split(text)]
    job, variables = read_job(
        words, {name: value for name, value in (env or {}).items() if value}, lambda path: FILES.get(path, False)
    )
    return case(f"launch.{id}", status, text, says, job=job, env=variables, **gpus(*map(gpu, range(8))))


CASES = [
    line("config", "pass", "accelerate launch --config_file two.yaml t.py"),
    line("config", "pass", "accelerate launch --config_file new-key.yaml t.py"),
    line("config", "pass", "accelerate launch --config_file no-master.yaml --main_process_ip $X t.py"),
    line("config", "fail", "accelerate launch --config_file no-master.yaml t.py", "no main_process_ip"),
    line("config", "fail", "accelerate launch --config_file slip.yaml t.py", "Write num_processes for num_process"),
    line("config", "fail", "accelerate launch --config_file no-type.yaml t.py", "no distributed_type"),
    line("config", "fail", "accelerate launch --config_file small.yaml t.py", "distributed_type: MULTI_GPU"),
    line("config", "fail", "accelerate launch --config_file broken.yaml t.py", "broken.yaml:2"),
    line("config", "warn", "accelerate launch --config_file single.yaml t.py", "only one process"),
    line("config", "pass", "accelerate launch --config_file single.yaml --multi_gpu t.py"),
    line("config", "warn", "accelerate launch --config_file two.yaml --num_processes 7 t.py", "round down to 3"),
    line("config", "fail", "accelerate launch --config_file two.yaml --num_processes 1 t.py", "round down to 0"),
    line("config", "fail", "accelerate launch --multi_gpu --use_deepspeed t.py", "exclude each other"),
    line("config", "fail", "accelerate launch --multi_gpu --num_processes 1 t.py", "Leave out --multi_gpu"),
    line("config", "pass", "deepspeed -H hosts --include n0:0,7@n1 t.py"),
    line("config", "fail", "deepspeed --num_gpus 2 --include localhost:0,1 t.py", "exclude each other"),
    line("config", "fail", "deepspeed --num_nodes 2 t.py", "no hostfile"),
    line("config", "fail", "deepspeed -H bare-hosts t.py", "line 1 of bare-hosts"),
    line("config", "fail", "deepspeed -H twice t.py", "line 2 of twice"),
    line("config", "fail", "deepspeed --include n7:0 t.py", "a host that"),
    line("config", "fail", "deepspeed -H hosts --no_ssh --node_rank 0 --include n1:4 t.py", "slot 4"),
    line("config", "warn", "deepspeed t.py", "Slurm gives the job 2 nodes", BATCH),
    line("config", "warn", "deepspeed -H hosts --num_nodes 3 t.py", "its hostfile has 2"),
    line("config", "fail", f"{EIGHT} --deepspeed both.json", "fp16 and bf16"),
    line("config", "skip", f"{EIGHT} --deepspeed either.json"),
    line("batch", "pass", "deepspeed --num_gpus 8 t.py --deepspeed --deepspeed_config 64.json"),
    line("batch", "pass", "deepspeed -H hosts t.py --deepspeed_config 96.json"),
    *(
        line("batch", "fail", f"{EIGHT} {flag}128.json", 'Write "train_batch_size": 64')
        for flag in ("--deepspeed ", "--deepspeed=", "--deepspeed-config ", "--ds_config=", "training.deepspeed=")
    ),
    line("batch", "fail", f"{EIGHT} --deepspeed '{deepspeed(60, 4, 2)}'"),
    line("batch", "fail", "accelerate launch --config_file zero.yaml t.py"),
    line("batch", "fail", "accelerate launch --use_deepspeed --num_processes 8 --deepspeed_config_file 60.json t.py"),
    line("batch", "warn", f"{EIGHT} --config 60.json", "may not hand this file"),
    line("batch", "skip", f"{EIGHT} --config config.json"),
    line("batch", "skip", f"{EIGHT} --deepspeed hjson.json"),
    line("batch", "skip", f"{EIGHT} --deepspeed elastic.json"),
    line("batch", "warn", f"{EIGHT} --deepspeed_config 32.json", "may split its model"),
    line("batch", "skip", f"{EIGHT} --deepspeed_config 32.json --pipeline-stages 2"),
    line("batch", "pass", f"{EIGHT} --deepspeed_config 32.json {TP} 2"),
    line("batch", "fail", f"{EIGHT} --deepspeed_config 64.json {TP} 2", "4 data-parallel ranks"),
    line("batch", "fail", f"{EIGHT} --deepspeed 32.json {HF} 4"),
    line("batch", "skip", f"{EIGHT} --deepspeed auto.json {HF} 3"),
    line("batch", "pass", f"{EIGHT} --deepspeed 64-auto.json {HF} 4 --gradient_accumulation_steps 2"),
    line("batch", "fail", f"{EIGHT} --deepspeed 64-auto.json {HF} 4 --gradient_accumulation_steps 4", "128"),
    line("batch", "fail", f"{EIGHT} --deepspeed micro-4.json {HF} 2", '"auto"'),
    line("batch", "skip", f"{EIGHT} --deepspeed micro-4.json {HF} 4"),
    line("batch", "warn", f"{EIGHT} --deepspeed only-60.json", "a multiple of 8"),
    line("batch", "pass", f"{EIGHT} {TP} 2 --micro-batch-size 4 --global-batch-size 48"),
    line("batch", "fail", f"{EIGHT} {TP} 2 --micro-batch-size 4 --global-batch-size 40", "--global-batch-size 48"),
    line("batch", "skip", f"{EIGHT} {TP} 2 {PP} $X --micro-batch-size 4 --global-batch-size 40"),
    line("batch", "skip", f"{EIGHT} {TP} 2 --micro-batch-size 4 --global-batch-size 40 $X"),
    line("parallel", "pass", f"{EIGHT} {TP} 4 {PP} 2 --num-attention-heads 32"),
    line("parallel", "fail", f"{EIGHT} {TP} 4 {PP}=4 --data-path $X", "a multiple of 16"),
    line("parallel", "warn", f"{EIGHT} {TP} 4 {PP} 4 $X", "only the shell knows"),
    line("parallel", "pass", f"{EIGHT} {TP} 16 {TP} 2"),
    line("parallel", "fail", f"{EIGHT} {TP} 8 --num-attention-heads 12", "divides 12"),
    line("parallel", "fail", f"{EIGHT} {TP} 2 --expert-model-parallel-size 8"),
    line("parallel", "pass", f"{EIGHT} {TP} 2 --expert-model-parallel-size 8 --expert-tensor-parallel-size 1"),
    line("parallel", "fail", f"{EIGHT} --parallelism.tensor_parallel_degree 3", "torchtitan"),
    line("parallel", "skip", f"torchrun --nnodes $X --nproc-per-node 8 t.py {TP} 16"),
    line("parallel", "skip", "python t.py actor.rollout.tensor_model_parallel_size=3"),
    line("parallel", "skip", f"srun -N1 -n1 python convert.py {TP} 8", env=BATCH),
    line("parallel", "pass", f"python t.py {TP} 8 {PP} 2", env=TASK),
    line("parallel", "fail", "python t.py model.tensor_model_parallel_size=32", env=TASK),
    line("parallel", "fail", f"mpirun -np 6 python t.py {TP} 4"),
    line("lightning", "pass", "python t.py fit --trainer.devices 8 --trainer.num_nodes 2", env=TASK),
    line("lightning", "pass", "python t.py trainer.devices=-1 trainer.num_nodes=2", env=TASK),
    line("lightning", "fail", "python t.py trainer.devices=4 trainer.num_nodes=2", "trainer.devices=8", TASK),
    line("lightning", "fail", "srun python t.py --trainer.devices=8 --trainer.num_nodes=4", "num_nodes=2", BATCH),
    line("lightning", "fail", "srun --ntasks-per-node 1 python t.py trainer.devices=8", "--ntasks-per-node=8", BATCH),
    line("lightning", "fail", "python t.py trainer.devices=8", "=8", {**TASK, "SLURM_NTASKS_PER_NODE": None}),
    line("lightning", "warn", "python t.py --devices 4 --num_nodes 2", env=TASK),
    line("lightning", "skip", "python t.py trainer.devices=4", env={**TASK, "SLURM_JOB_NAME": "interactive"}),
    line("lightning", "skip", "python t.py trainer.devices=1", env=TASK),
    line("lightning", "skip", "python t.py trainer.devices=4"),
    line("lightning", "pass", f"{EIGHT} trainer.devices=8 trainer.num_nodes=1"),
    line("lightning", "fail", f"{EIGHT} trainer.devices=8 trainer.num_nodes=2", "trainer.num_nodes=1"),
    line("slots", "pass", "mpirun -np 16 -H a:8,b:8 -x A python t.py"),
    line("slots", "fail", "mpirun -np 16 -H a:4,b:4 -x A python t.py", "-np 8"),
    line("slots", "fail", "mpirun -np 16 -H a,b -x A python t.py", "2 slots"),
    line("slots", "fail", "mpirun -np 16 --hostfile hosts python t.py", "12 slots"),
    line("slots", "fail", "mpirun -np 32 -x A python t.py", "Slurm", BATCH),
    line("slots", "warn", "mpirun -np 32 python t.py", "MPICH", BATCH),
    line("slots", "skip", "mpirun -np 16 --hostfile bare-hosts python t.py"),
    line("slots", "skip", "mpirun -np 16 -H a,b python t.py"),
    line("slots", "skip", "mpirun -np 16 -H a:4,b:4 --oversubscribe python t.py"),
    line("slots", "skip", "mpirun -np 16 -H a:4,b:4 --map-by :OVERSUBSCRIBE python t.py"),
    line("slots", "skip", "OMPI_MCA_rmaps_base_oversubscribe=1 mpirun -np 16 -H a:4,b:4 python t.py"),
    line("server", "pass", "vllm serve m -tp 4 -pp 2"),
    line("server", "fail", "vllm serve m --tensor-parallel-size 4 --data-parallel-size=4", "16 GPUs"),
    line("server", "fail", "python -m vllm.entrypoints.openai.api_server --tensor_parallel_size 16", "size 8"),
    line("server", "fail", "bash -c 'python fetch.py && vllm serve m -tp 16'"),
    line("server", "fail", "CUDA_VISIBLE_DEVICES=0 --model m --tensor-parallel-size 16"),
    line("server", "warn", "docker run --gpus all I --model m --tensor-parallel-size 16", "docker may"),
    line("server", "pass", "vllm serve m -tp 8 -pp 2 --nnodes 2 --node-rank 0"),
    line("server", "pass", "vllm serve m -tp 4 -dp 8 --data-parallel-size-local 2"),
    line("server", "pass", "vllm serve m -tp 8 -dp 8 --data-parallel-rank 3"),
    line("server", "skip", "vllm serve m -tp 16 --distributed-executor-backend ray"),
    line("server", "skip", "bash -c 'ray start --head; vllm serve m -tp 16'"),
    line("server", "skip", "vllm serve m -tp 16 --nnodes $X"),
    line("server", "pass", "python -m sglang.launch_server --tp 8 --dp 8 --enable-dp-attention"),
    line("server", "fail", "python -m sglang.launch_server --tp 8 --dp 2", "SGLang"),
    line("server", "pass", "python -m sglang.launch_server --tp-size 16 --nnodes 2"),
    line("server", "fail", "python -m sglang.launch_server --tp 8 --nnodes 3", "divisible"),
]
test_case = table(CASES)


@pytest.mark.parametrize(
    "wrapper", ["docker run --rm -e A --gpus all I", "apptainer exec --nv -B /a I.sif", "srun --container-image=I"]
)
def test_a_launcher_is_read_behind_a_container(wrapper):
    _, found = judged(line("parallel", "warn", f"{wrapper} bash -c '{EIGHT} {TP} 3'"))
    assert found["launch.parallel"].status == "warn"


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        ("docker run -e A -e C=3 I", {"A": "1", "C": "3"}),
        ("apptainer exec --env C=3 I", {"A": "1", "APPTAINERENV_B": "2", "B": "2", "C": "3"}),
        ("singularity exec --cleanenv I", {"B": "2"}),
    ],
)
def test_a_container_hands_on_only_its_own_variables(wrapper, expected):
    assert read_job(f"{wrapper} {EIGHT}".split(), {"A": "1", "APPTAINERENV_B": "2"}, lambda _: False)[1] == expected
