"""Command lines: reading them, projecting them and mending them."""

import os
import re
import shlex
import subprocess

import pytest

from preflight.containers.readers.engine_defaults import read_engine_defaults
from preflight.containers.readers.line import read_line
from preflight.engine.snapshots import dump_snapshot
from preflight.facts import Absent
from preflight.facts.node import Environment, Limit, Shm
from preflight.facts.software import ConfigFile, NcclFiles
from preflight.probes.root import Root
from preflight.text import GIB, MIB
from tests.containers.kit import HOST, problems, projected
from tests.kit import NO_GPUS, REPOSITORY, hca, hcas, preflight, tree

TWO_NODES = "--nnodes 2 --nproc-per-node 8 --backend nccl --"
SOUND = "--gpus all --ipc host --net host --device /dev/infiniband --cap-add IPC_LOCK"


@pytest.mark.parametrize(
    "start",
    [
        "docker run -it --rm -eX=1 -e Y -p 80:80 --net host -m1g --init=false",
        "sudo -E -u root /usr/bin/docker -H unix:///x --tls container run -dith name -w=/w --",
        "A=1 env -u B nvidia-docker create --sig-proxy --health-cmd '--rm'",
        "podman --root /r run --rootfs --userns keep-id --log-level debug --read-only-tmpfs=false",
        "nerdctl -n k8s.io run --snapshotter native --systemd true -a stdout",
        "singularity -d exec -eC --nv -B /a,/b --pwd /w",
        "srun -N2 --pty --exclusive -K apptainer run --nv",
        "timeout -k 9 10h numactl -N 0 sudo docker run",
        "mpiexec -n 8 --cpu-bind depth singularity exec --no-oci --no-setgroups",
        "srun --container-unshare net,ipc --container-image",
    ],
)
def test_the_command_is_found_behind_the_image(start):
    assert read_line([f"{start} IMAGE torchrun --rm -v x"], {}).config.command == ("torchrun", "--rm", "-v", "x")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("docker run --shm-sise 1g IMAGE", "unknown flag --shm-sise of docker run"),
        ("docker run -itZ IMAGE", "unknown flag -Z"),
        ("docker run --pod a IMAGE", "unknown flag --pod"),
        ("docker run --rm", "no image"),
        ("docker run --shm-size", "needs a value"),
        ("docker run --shm-size 1gig IMAGE", "'1gig' is not a size"),
        ("docker run --ulimit memlock=unlimited IMAGE", "-1 for unlimited"),
        ("docker run --ulimit nofile=9:1 IMAGE", "within its hard limit"),
        ("docker run --gpus device=0,1 IMAGE", "quotes of its own"),
        ("docker run --env-file /nowhere IMAGE", "cannot read /nowhere"),
        ("docker compose up", "--file"),
        ("srun -N2 hostname", "starts no container"),
        ("sudo", "starts no container"),
        ("mpirun -np 2 hostname", "starts no container"),
        ("srun bash -c docker", "string starts no container"),
        ("docker run \u2013-ipc=host IMAGE", "a typographic dash"),
    ],
)
def test_a_bad_line_is_named(container, line, message):
    assert message in container.refusal("--", *line.split())


@pytest.mark.parametrize("arguments", ["", "--pid 1 --name a", "--live --file x", "--pid 4194304"])
def test_one_container_must_be_named(container, arguments):
    assert container.refusal(*arguments.split()).startswith("preflight: ")


@pytest.mark.parametrize("size", ["1g", "1G", "1gb", "1GiB", "1Gi", "1024m", "1.0g", "1073741824", "1073741824b"])
def test_sizes(size):
    assert projected(f"docker run --shm-size={size} IMAGE").shm == Shm(GIB, GIB)


@pytest.mark.parametrize(
    ("line", "uuids"),
    [
        ("docker run --gpus 2", [0, 1]),
        ("docker run --gpus '\"device=3,GPU-00000005\"'", [3, 5]),
        ("docker run --runtime nvidia -e NVIDIA_VISIBLE_DEVICES=6", [6]),
        ("podman run --device nvidia.com/gpu=1 --device nvidia.com/gpu=4", [1, 4]),
        ("podman run --device nvidia.com/gpu=gpu2", [2]),
        ("docker run --privileged --gpus device=4", range(8)),
        ("srun --gres=gpu:8 docker run --gpus device=4", [4]),
        ("apptainer exec --nv", range(8)),
        ("srun --gres=gpu:a100:4 --container-image", range(4)),
    ],
)
def test_the_gpus_are_numbered_anew(line, uuids):
    seen = projected(f"{line} IMAGE").nvml.gpus
    assert [(each.number, each.uuid) for each in seen] == [(at, HOST.nvml.gpus[n].uuid) for at, n in enumerate(uuids)]
    assert seen[0].peers == tuple(range(1, len(seen)))


def test_privileged_brings_no_driver_libraries():
    assert isinstance(projected("docker run --privileged IMAGE").nvml, Absent)


def test_the_commonest_line_loses_infiniband(container):
    start = "docker run --gpus all --shm-size=1g --ipc=host --network=host"
    report = container.line(f"--nnodes 2 --backend nccl -- {start} IMAGE")
    assert report.having("fail") == ["rdma.devices"]
    assert report.result("rdma.devices")["fixes"][0] == "--device=/dev/infiniband"
    assert "--ipc=host makes --shm-size moot" in report["notes"][0]
    assert shlex.join(report["corrected_command"]) == f"{start} --device=/dev/infiniband --ulimit=memlock=-1 IMAGE"
    again = container.report("--nnodes=2", "--backend=nccl", "--", *report["corrected_command"])
    assert (problems(again), again["corrected_command"]) == ({}, None)


@pytest.mark.parametrize(
    ("given", "mended"),
    [
        (
            "sudo docker run -it --shm-size 64m --net bridge --ip 1.2.3.4 --sysctl net.a=1 --ulimit memlock=65536 I",
            "sudo docker run -it --shm-size 1g --net host --ulimit memlock=-1 --device=/dev/infiniband --gpus=all I",
        ),
        (f"docker run {SOUND} -itm1g --memory-swap 1g I", f"docker run {SOUND} -itm32g I"),
        (
            "docker run --gpus all --net=host --privileged --tmpfs /dev/shm:size=8m -- I",
            "docker run --gpus all --net=host --privileged --shm-size=1g -- I",
        ),
        (
            "docker run --gpus all --ipc host --privileged -e NCCL_SOCKET_IFNAME=ib0 I",
            "docker run --gpus all --ipc host --privileged -e NCCL_SOCKET_IFNAME=ib0 --network=host I",
        ),
        (f"docker run {SOUND} -e NCCL_SOCKET_IFNAME=ens9 I", f"docker run {SOUND} -e NCCL_SOCKET_IFNAME=eth0 I"),
        (f"sudo podman run --shm-size 8g {SOUND} I", f"sudo podman run {SOUND} I"),
        (
            f"docker run {SOUND} -e NVIDIA_DRIVER_CAPABILITIES=utility I",
            f"docker run {SOUND} -e NVIDIA_DRIVER_CAPABILITIES=compute,utility I",
        ),
        (f"docker run {SOUND} -eNCCL_SOCKET_IFNAM=ib0 I", f"docker run {SOUND} -eNCCL_SOCKET_IFNAME=ib0 I"),
        (f"docker run {SOUND} I numactl -m0 t", f"docker run {SOUND} --cap-add=SYS_NICE I numactl -m0 t"),
        (
            "srun --export ALL,NCCL_SOCKET_IFNAME=ens9,A=1 --container-image I x",
            "srun --export ALL,NCCL_SOCKET_IFNAME=eth0,A=1 --container-image I x",
        ),
        ("apptainer exec -c I", "apptainer exec -c --bind=/dev/infiniband --nv I"),
        ("srun --gpus-per-node 8 -c 1 --container-image I x", "srun --gpus-per-node 8 -c 16 --container-image I x"),
    ],
)
def test_the_fewest_changes_in_the_lines_own_spelling(container, given, mended):
    assert shlex.join(container.line(f"{TWO_NODES} {given}")["corrected_command"]) == mended
    assert problems(container.line(f"{TWO_NODES} {mended}")) == {}


def test_what_the_line_cannot_mend_is_left_and_nothing_is_given_up(container):
    host = HOST._replace(shm=Shm(64 * MIB, 64 * MIB), **hcas(hca("mlx5_0", "no module")))
    report = container.line(f"{TWO_NODES} docker run {SOUND} I", host=host)
    assert (report.having("fail"), report["corrected_command"]) == (["shm.size", "rdma.devices"], None)
    assert report.result("shm.size")["fixes"] == ["mount -o remount,size=1g /dev/shm"]


def test_gpus_that_are_asked_for_must_be_there(container):
    report = container.line("-- docker run --gpus all --ipc host I", host=HOST._replace(**NO_GPUS))
    assert (report.having("fail"), report["corrected_command"]) == (["gpu.count"], None)
    assert report.result("gpu.count")["blame"] == "node"
    stranger = container.line("-- docker run --gpus device=GPU-abc --ipc host I").result("gpu.count")
    assert (stranger["blame"], stranger["observed"]) == ("container", "GPU-abc is not among the host's 8 GPUs")


@pytest.mark.parametrize(
    ("line", "id", "fix"),
    [
        (f"docker run {SOUND} --ipc none I", "shm.writable", "Leave out the IPC mode"),
        (f"docker run {SOUND} -v /dev/shm:/dev/shm:ro I", "shm.writable", "Mount /dev/shm for writing"),
        (f"docker run {SOUND} --cpuset-cpus 0-1 I", "limits.cpu", "Widen the affinity mask"),
        (f"docker run {SOUND} --cpus 1 I", "limits.cpu", "--cpus=12"),
        (f"podman run {SOUND} I", "limits.memlock", "`* - memlock unlimited`"),
        (f"docker -H unix:///run/user/7/docker.sock run {SOUND} I", "limits.memlock", "A rootless engine"),
        (f"docker run {SOUND} I env NCCL_SOCKET_IFNAME=ens9 t", "net.nccl_interface", "NCCL_SOCKET_IFNAME=eth0"),
    ],
)
def test_no_fix_is_offered_that_the_line_would_undo(container, line, id, fix):
    limits = HOST.limits._replace(memlock=Limit(8 * MIB, 8 * MIB))
    host = HOST._replace(limits=limits, machine=HOST.machine._replace(cpus=12))
    assert fix in container.line(f"{TWO_NODES} {line}", host=host).result(id)["fixes"][0]


def test_too_few_gpus_for_the_ranks_can_be_mended_either_way(container):
    report = container.line("-- docker run --gpus 2 --ipc host I torchrun --nproc-per-node 8 t.py")
    assert report.result("launch.gpus")["fixes"][:2] == ["--nproc-per-node=2", "--gpus=all"]


def test_rdma_that_was_switched_off_stays_so(container):
    report = container.line(f"{TWO_NODES} docker run {SOUND} -e NCCL_IB_DISABLE=1 I")
    assert (problems(report), report["corrected_command"]) == ({"rdma.disabled": "warn"}, None)


def test_missing_gpus_come_before_the_fabric_and_the_line_mends_both(container):
    report = container.line("-- docker run --ipc host --net host I torchrun --nnodes 2 --nproc-per-node 8 t.py")
    assert problems(report) == {"gpu.count": "warn"}
    assert {"--gpus=all", "--device=/dev/infiniband"} <= set(report["corrected_command"])


@pytest.mark.parametrize(
    ("arguments", "note"),
    [
        ("-- docker run I --shm-size=8g", "--shm-size stands after the image"),
        ("-- docker run --gpus all I", "as --nnodes 2 shows"),
        ("--reach n0:22 -- docker run I", "--reach is only tried"),
        (f"--pid {os.getpid()}", "is in no container"),
    ],
    ids=["late flag", "one node", "reach", "own process"],
)
def test_what_is_easily_overlooked_gets_a_note(container, arguments, note):
    assert note in container.line(arguments)["notes"][0]


@pytest.mark.parametrize("piece", ["-u $(id -u)", '-v "$PWD":/w', "-e A=`x`", "I; reboot", "I | tee"])
def test_a_quoted_line_that_needs_a_shell_is_refused(container, piece):
    assert "without quotes around it" in container.refusal("--", f"docker run {piece} I")


def test_a_quoted_line_keeps_what_its_own_quotes_protect():
    line = "docker run \\\r\n I sh -c 'a; $b' \"c|\\$\" d\\;"
    assert read_line([line], {}).config.command[:3] == ("sh", "-c", "a; $b")


def test_the_text_shows_only_the_differences_behind_a_finding(container):
    line = ("--", "docker", "run", "--gpus=all", "I")
    assert re.findall(r"(?im)^diff  (\S+)", container.run(*line)[1]) == ["shm.size"]
    assert "net.interfaces" in container.run("-v", *line)[1]
    facts = {each["fact"] for each in container.report(*line)["differences"]}
    assert "net.interfaces" in facts and not {"limits.memlock", "limits.nofile"} & facts


def test_podman_refuses_a_size_that_docker_ignores(container):
    assert container.line("-- podman run --ipc=host --shm-size=1g I").having("fail") == ["launch.command"]


def test_only_a_limit_that_is_known_fails(container):
    line = f"{TWO_NODES} docker run --gpus all --ipc host --net host --device /dev/infiniband"
    assert problems(container.line(f"{line} I")) == {"limits.memlock": "warn"}
    assert problems(container.line(f"{line} --ulimit memlock=65536 I")) == {"limits.memlock": "fail"}
    assert container.line(f"{line} I").result("limits.open_files")["status"] == "unknown"


def test_rootless_podman_cannot_raise_a_limit_or_use_a_capability():
    host = HOST._replace(limits=HOST.limits._replace(memlock=Limit(8 * MIB, 8 * MIB)))
    line = "podman run --ulimit memlock=-1 --cap-add IPC_LOCK I"
    rootless, rooted = projected(line, host), projected(f"sudo {line}", host)
    assert (rootless.limits.memlock.soft, rootless.process.ipc_lock) == (8 * MIB, False)
    assert (rooted.limits.memlock.soft, rooted.process.ipc_lock) == (None, True)


def test_the_hosts_settings_are_brought_in(container):
    host = HOST._replace(
        environment=Environment({"NCCL_IB_TC": "106"}),
        nccl_files=NcclFiles(system=ConfigFile("/etc/nccl.conf", ("NCCL_IB_SL=1",))),
    )
    added = container.line(f"-- docker run {SOUND} I", host=host)["corrected_command"][-3:-1]
    assert added == ["--env=NCCL_IB_TC=106", "--env=NCCL_IB_SL=1"]
    passed = f"-- docker run {SOUND} -e NCCL_IB_TC -v /etc/nccl.conf:/etc/nccl.conf:ro I"
    assert problems(container.line(passed, host=host)) == {}


def test_srun_gives_the_shape_and_pyxis_skips_the_entrypoint(container):
    report = container.line("-- srun -N 4 --ntasks-per-n=8 --gpus-per-task=1 --container-image=a#b python t.py")
    assert (report["plan"]["nnodes"], report["plan"]["nproc_per_node"], problems(report)) == (4, 8, {})
    assert "--container-entrypoint" in report["notes"][0]


def test_an_srun_line_from_a_batch_script_leaves_the_nodes_to_its_launcher(container):
    report = container.line("-- srun -n 32 --container-image I torchrun --nnodes 4 --nproc-per-node 8 t.py")
    assert (report["plan"]["nnodes"], problems(report)) == (4, {})


def test_env_files_as_saved_on_windows_and_their_secrets(container):
    file = container.saved('\ufeff# ours\r\nNCCL_ALGO="Ring"\r\n\r\n NCCL_DEBUG\r\nNCCL_TOKEN=hunter2\r\nKEY=hunter2')
    inside = projected(f"docker run --env-file {file} I", NCCL_DEBUG="INFO")
    assert inside.environment.variables == {"NCCL_ALGO": '"Ring"', "NCCL_DEBUG": "INFO"}
    assert "hunter2" not in dump_snapshot(inside) + container.run("-v", "--", f"docker run --env-file {file} I")[1]
    assert f"see NCCL_ALGO in {file}" in container.line(f"-- docker run --env-file {file} I")["notes"][0]
    refusal = container.refusal("--", f"docker run --env-file {container.saved('export KEY=hunter2')} I")
    assert "line 1" in refusal and "hunter2" not in refusal


def test_the_printed_line_gives_a_shell_the_same_words(container):
    words = ["docker", "run", "-e", "A=$(x) 'y'", "-l", "\x1b[2J\n", "I", "sh", "-c", "a; b"]
    printed = container.run("--", *words)[1].split("corrected command:\n")[1].partition("\n")[0]
    echoed = subprocess.run(["bash", "-c", f"printf '%s\\0' {printed}"], capture_output=True, text=True).stdout
    assert "\x1b" not in printed
    assert echoed.split("\0")[:-1] == container.report("--", *words)["corrected_command"]


def test_nothing_is_started_without_live(tmp_path):
    tree(tmp_path, dict.fromkeys(("docker", "sudo", "python3"), f"#!/bin/sh\n: >{tmp_path}/ran"))
    for program in tmp_path.iterdir():
        program.chmod(0o755)
    line = ["sudo", "docker", "run", "I", f"{tmp_path}/python3", f"$({tmp_path}/docker)"]
    finished = preflight("container", "--", *line, env={"PATH": str(tmp_path)})
    assert "corrected command" in finished.stdout
    assert not (tmp_path / "ran").exists()


def test_the_daemons_own_defaults(tmp_path):
    rows = ("locked memory", "open files", "stack size", "processes")
    files = {
        "/proc/7/comm": "containerd",
        "/proc/7/limits": "".join(f"Max {row}  unlimited  unlimited  units\n" for row in rows),
        "/proc/8/comm": "dockerd",
        "/proc/8/cmdline": "dockerd\0--default-ulimit\0stack=9:10\0",
        "/etc/docker/daemon.json": '{"default-shm-size": "2G", "default-runtime": "nvidia"}',
    }
    defaults = read_engine_defaults("docker", Root(str(tree(tmp_path, files))))
    assert defaults.limits == {"memlock": Limit(None, None), "stack": Limit(9, 10), "nproc": Limit(None, None)}
    assert (defaults.shm_size, defaults.oci_runtime) == (2 * GIB, "nvidia")


def test_the_manual_shows_what_is_printed(container):
    page = (REPOSITORY / "docs/containers.md").read_text()
    command, shown = re.search(r"(?s)```sh\npreflight container (--nnodes.*?)```.*?```text\n(.*?)```", page).groups()
    assert set(shown.splitlines()) <= set(container.run(*shlex.split(command))[1].splitlines())


def test_gpus_that_a_default_runtime_may_give_are_not_failed(container):
    line = "--gpus 8 -- docker run --ipc host {} I"
    assert problems(container.line(line.format("-e NVIDIA_VISIBLE_DEVICES=all"))) == {"gpu.count": "warn"}
    assert problems(container.line(line.format("-e NVIDIA_VISIBLE_DEVICES=all --runtime runc"))) == {
        "gpu.count": "fail"
    }


def test_no_flag_gives_more_processors_than_the_host_has(container):
    host = HOST._replace(machine=HOST.machine._replace(cpus=2))
    report = container.line(f"{TWO_NODES} docker run {SOUND} I", host=host)
    assert report.result("limits.cpu")["fixes"][0] == "Start at most 2 ranks on this node, or use a larger one."


@pytest.mark.parametrize("word", ["", " ", " -e TOKEN=hunter2"])
def test_a_slip_of_the_shell_is_not_taken_for_the_image(container, word):
    refusal = container.refusal("--", "docker", "run", word, "--ipc=host", "I")
    assert "stands where the image should" in refusal and "hunter2" not in refusal


def test_a_servers_own_flag_is_no_misplaced_one(container):
    assert container.line("-- docker run I --device cuda")["notes"] == []
    assert "--privileged stands after" in container.line("-- docker run I --privileged")["notes"][0]


@pytest.mark.parametrize(
    ("line", "misplaced"),
    [
        ("""--gpus '"device=2,3"' --ipc=host I --gpus 2""", ""),
        ("--net host I --network host", ""),
        ("--ipc=host I --gpus 2", "--gpus"),
        ("--gpus all I --gpus 2 --ipc=host", "--ipc"),
        ("--ulimit stack=1 I --ulimit memlock=-1", "--ulimit"),
    ],
)
def test_an_option_that_the_engine_has_too_is_the_programs(line, misplaced):
    assert read_line([f"docker run {line}"], {}).config.misplaced == misplaced


def test_a_script_that_binds_each_rank_may_stand_before_the_container():
    config = read_line(["mpirun -np 16 -N 8 ./bind apptainer exec I t"], {}).config
    assert (config.nodes, config.command, bool(config.prepared_by)) == (2, ("t",), True)


def test_mpirun_gives_a_guessed_shape_and_its_variables(container):
    line = "-- mpirun -np 16 -npernode 8 -x NCCL_IB_TC=106 apptainer exec --nv -c I python t.py"
    report = container.line(line)
    assert (report["plan"]["nnodes"], report["plan"]["nproc_per_node"], report.having("fail")) == (2, 8, [])
    assert "NCCL_IB_TC" in report["plan"]["nccl_settings"] and "--bind=/dev/infiniband" in report["corrected_command"]
    assert "nothing on other nodes" in container.refusal("--live", *line.split())


@pytest.mark.parametrize("rest", ["I python -m sglang.launch_server --tp 16 --nnodes 2", "-e NNODES=2 I bash run.sh"])
def test_a_program_that_names_its_nodes_is_taken_at_its_word_as_a_guess(container, rest):
    report = container.line(f"-- docker run --gpus all --ipc host --net host {rest}")
    assert (report["plan"]["nnodes"], problems(report)["rdma.devices"]) == (2, "warn")
    assert "--device=/dev/infiniband" in report["corrected_command"]


def test_srun_must_start_a_launcher_once_on_each_node(container):
    torchrun = "torchrun --nnodes 2 --nproc-per-node 8 --rdzv-backend c10d --rdzv-endpoint n0 t.py"
    line = "srun -N 2 --ntasks-per-node {} --container-image I " + torchrun
    report = container.line(f"-- {line.format(8)}")
    assert (report.having("fail"), shlex.join(report["corrected_command"])) == (["launch.tasks"], line.format(1))
    assert problems(container.line(f"-- {line.format(1)}")) == {}


def test_a_privileged_container_is_expected_to_use_the_gpus_that_it_asks_for(container):
    line = "-- docker run --privileged --gpus 2 --ipc host I"
    assert container.line(line)["plan"]["nproc_per_node"] == 2
    assert "the host's others too" in container.line(f"{line} torchrun --nproc-per-node 8 t.py")["notes"][0]


@pytest.mark.parametrize(
    ("engine", "content", "note"),
    [
        ("docker", "# ours\rNCCL_ALGO=Ring\r", "carriage return"),
        ("podman", "\ufeffNCCL_ALGO=Ring", "byte order mark"),
        ("podman", "export NCCL_ALGO=Ring", "holds a space"),
    ],
)
def test_an_env_file_whose_variables_the_engine_loses_gets_a_note(container, engine, content, note):
    report = container.line(f"-- {engine} run {SOUND} --env-file {container.saved(content)} I")
    assert report["plan"]["nccl_settings"] == {} and note in report["notes"][0]


@pytest.mark.parametrize("content", [b"# caf\xe9\nA=1", "A=1".encode("utf-16"), b"A=\0", b"A=" + b"x" * 65534], ids=len)
def test_an_env_file_that_docker_refuses_for_its_bytes(container, content):
    assert "line 1: docker will refuse it" in container.refusal(
        "--", f"docker run --env-file {container.saved(content)} I"
    )
