"""`preflight run` as a container's first process, and the bundle that carries it there."""

import json
import os
import socket
import subprocess
import sys
import zipfile

import pytest

from preflight.bundle import write_bundle
from preflight.engine.judge import judge
from preflight.facts.node import Shm
from preflight.report.termination import leave_termination_message
from preflight.system.launch import is_for_debugging
from tests.kit import Report, node, preflight


@pytest.mark.parametrize(
    "command",
    [["bash"], ["/bin/sh", "-il"], ["sleep", "9"], ["/usr/sbin/sshd", "-D"], ["bash", "-c", "exec sleep infinity\n"]],
)
def test_what_is_for_debugging(command):
    assert is_for_debugging(command)


@pytest.mark.parametrize(
    "command", [["bash", "-e", "job.sh"], ["sh", "-c", "sleep 5; torchrun"], ["sh", "-c", "python"], ["sh", "-c", ""]]
)
def test_what_is_a_job(command):
    assert not is_for_debugging(command)


def test_a_shell_starts_unchecked_behind_options_that_would_stop_a_job():
    finished = preflight("run", "--gpus", "999", "--strict", "--", "sh", input="echo entered")
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "entered\n", "")


def test_the_termination_message_fits_and_starts_with_the_causes(tmp_path):
    report, file = judge(node(shm=Shm(1, 1))), tmp_path / "log"
    leave_termination_message(report, str(file))
    assert not file.exists()
    file.touch()
    leave_termination_message(report, str(file))
    assert "FAIL shm.size" in file.read_text() and "--shm-size=" in file.read_text()
    wordy = [report.results[0]._replace(id=f"shm.{name}", observed="é" * 3000) for name in "ab"]
    leave_termination_message(report._replace(results=tuple(wordy)), str(file))
    assert "FAIL shm.b" in file.read_text(encoding="utf-8") and 4090 < file.stat().st_size <= 4096


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "preflight.pyz"
    write_bundle(str(path), bytecode=False)
    return path


def test_the_bundle_brings_its_checks_and_psutils_extension(bundle, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("raise SystemExit(9)")
    variables = {"PATH": os.path.dirname(sys.executable), "PYTHONPATH": str(tmp_path)}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [bundle, "--format=json", f"--master-port={taken.getsockname()[1]}"]
        report = Report(json.loads(subprocess.run(command, env=variables, capture_output=True).stdout))
    assert len(report["results"]) > 80
    assert f"pid {os.getpid()}" in report.result("launch.port")["observed"]


def test_the_bundle_brings_tomli_or_asks_for_a_python_that_needs_none(bundle, tmp_path, monkeypatch):
    with zipfile.ZipFile(bundle) as archive:
        assert "tomli/_parser.py" in archive.namelist()
    monkeypatch.setitem(sys.modules, "tomli", None)
    assert write_bundle(str(tmp_path / "p.pyz"), bytecode=False) == "3.11"


@pytest.mark.parametrize(
    ("has_python", "message"), [(True, "needs Python 9.1 or later"), (False, "no Python 3 on PATH")]
)
def test_without_a_python_for_it_the_bundle_still_starts_the_job(bundle, tmp_path, has_python, message):
    with zipfile.ZipFile(bundle) as source, zipfile.ZipFile(tmp_path / "future.pyz", "w") as future:
        future.writestr("__main__.py", source.read("__main__.py"))
        future.writestr("oldest-python", "9.1")
    start = [sys.executable, tmp_path / "future.pyz"] if has_python else [bundle]

    def run(*words):
        finished = subprocess.run([*start, *words], env={"PATH": str(tmp_path)}, capture_output=True, text=True)
        assert message in finished.stderr and finished.stderr.count("\n") == 1
        return finished.returncode, finished.stdout

    assert run("run", "--nnodes", "2", "--", "/bin/echo", "a b") == (0, "a b\n")
    assert run("check", "--", "/bin/echo") == (3, "")
