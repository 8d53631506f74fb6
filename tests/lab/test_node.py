"""One node: real torch and the real kernel beside the prediction."""

import re

import pytest


@pytest.mark.parametrize("user", ["", "as_nobody"])
def test_a_healthy_machine_passes(lab, user):
    lab.run(f"without_dns; record healthy {user} preflight check --format json")
    assert (lab.status("healthy"), lab.report("healthy").having("fail")) == (0, [])


def test_a_dataloader_dies_on_64_mib_and_runs_with_the_printed_fix(lab):
    def with_shm(size, name):
        lab.run(
            f"""without_dns; mount -t tmpfs -o size={size} shm /dev/shm
            check {name}; check {name}-nccl --backend nccl --nproc-per-node 2
            record {name}-loader $CACHE/torch/bin/python $LAB/programs/load_data.py"""
        )

    with_shm("64m", "small")
    assert lab.status("small-loader") and re.search("No space left on device|Bus error", lab.output("small-loader"))
    assert "shm.size" in lab.report("small").having("warn")
    assert lab.report("small-nccl").having("fail") == ["shm.size"]

    with_shm(re.search(r"size=(\w+)", lab.report("small").result("shm.size")["fixes"][0])[1], "mended")
    assert "batches 4" in lab.output("mended-loader")
    assert all("shm.size" in lab.report(name).having("pass") for name in ("mended", "mended-nccl"))


def test_a_hostile_box_still_gets_a_report(lab):
    lab.run(
        """without_dns
        mount -t tmpfs -o ro none /sys; mount -t tmpfs -o ro none /tmp
        mount --bind $OUT $OUT; mount -o remount,bind,ro /
        cd $OUT; record bare env -i $'NCCL_ALGO=\\xff' $(command -v preflight) --format json
        record few-files prlimit --nofile=12 preflight --format json
        record no-forks as_nobody prlimit --nproc=1 preflight --format json
        record no-forks-run as_nobody prlimit --nproc=1 preflight run --warn-only -- echo started
        mount -t tmpfs none /proc; record no-proc preflight run -- echo started"""
    )
    assert {"gpu.bus", "limits.pids"} <= set(lab.report("bare").having("unknown"))
    assert "net.hostname" not in lab.report("few-files").having("unknown")
    assert "net.hostname" in lab.report("no-forks").having("unknown")
    assert lab.output("no-proc").startswith("started") and lab.output("no-forks-run").startswith("started")


def test_as_pid_1_sigterm_ends_it_and_then_reaches_the_job(lab, with_gpus):
    hanging = " ".join(f"{name}={value}" for name, value in with_gpus(nvml_init="hang").items())
    lab.run(
        f"""without_dns
        terminate() {{
            unshare --pid --fork "${{@:2}}" & outer=$!
            # Until it catches SIGTERM and has a child of this name. The start script's subshell has that name too.
            until read -r inner </proc/$outer/task/$outer/children
                grep -Eqs '^SigCgt:.*[4-7c-f]...$' /proc/$inner/status && grep -qs "($1) . $inner " /proc/[0-9]*/stat
            do
                sleep 0.1
            done
            kill -TERM $inner; wait $outer
        }}
        record checking terminate preflight env {hanging} preflight run -- true
        record running terminate sleep preflight run -- sh -c 'trap "echo $$ got it; exit 7" TERM; sleep 60 & wait'"""
    )
    assert (lab.status("checking"), lab.status("running")) == (143, 7)
    assert lab.output("running").startswith("1 got it")


def test_a_real_host_snapshot_against_a_box_on_it(lab):
    lab.run(
        """without_dns; NCCL_IB_TC=106 preflight snapshot -o host.json
        mount -t tmpfs -o size=64m shm /dev/shm; ulimit -n 512
        check inside --host host.json --backend nccl --nproc-per-node 2"""
    )
    report = lab.report("inside")
    assert report.result("shm.size")["blame"] == "container"
    assert {"limits.open_files", "nccl.host_settings"} <= set(report.having("warn"))
    assert {"shm.size", "limits.nofile", "nccl.NCCL_IB_TC"} == {each["fact"] for each in report["differences"]}


def test_a_seccomp_filter_against_threads_and_numactl(lab):
    lab.run(
        """without_dns; filtered() { python $LAB/programs/with_seccomp.py "$@"; }
        clone3=435 mempolicy=237,238,239
        record thread filtered $clone3 python -c 'import threading; threading.Thread().start()'
        record no-threads filtered $clone3 preflight --format json
        for option in membind cpunodebind; do
            record $option filtered $mempolicy numactl --$option=0 true
            record $option-check filtered $mempolicy preflight --format json -- numactl --$option=0 python t.py
        done"""
    )
    assert "can't start new thread" in lab.output("thread")
    assert lab.report("no-threads").having("fail") == ["limits.threads"]
    assert lab.status("membind") and lab.report("membind-check").having("fail") == ["launch.numactl"]
    assert (lab.status("cpunodebind"), lab.status("cpunodebind-check")) == (0, 0)


def test_a_firewall_between_the_ranks_of_one_node(lab):
    launch = "torchrun --master-port 29500 --nproc-per-node 2 $LAB/programs/all_reduce.py"
    lab.run(
        f"""make_nodes 1
        on n1 nft 'add table ip f; add chain ip f in {{ type filter hook input priority 0; }}
            add rule ip f in ip daddr 10.77.0.1 meta l4proto tcp reject with tcp reset'
        record real on n1 timeout 20 {launch}; record guarded on n1 preflight run --format json -- {launch}
        record mended on n1 env GLOO_SOCKET_IFNAME=lo preflight run -- {launch}"""
    )
    assert lab.status("real") and "sum" not in (lab.out / "real.out").read_text()
    assert lab.report("guarded", "err").result("net.loop")["fixes"][0] == "export GLOO_SOCKET_IFNAME=lo"
    assert (lab.status("guarded"), lab.output("mended").count("sum 2")) == (1, 2)


def test_under_another_namespaces_proc_the_job_gets_its_own_variables(lab):
    assert lab.run("without_dns; unshare --pid --fork env OWN=1 preflight run --warn-only -- printenv OWN") == "1\n"
