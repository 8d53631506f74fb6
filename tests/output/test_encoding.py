"""Output is UTF-8, whatever the terminal is said to be."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from preflight.engine.snapshots import dump_snapshot
from tests.kit import clean_environment, node, tree

TERMINALS = {
    "C": {"LANG": "C", "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"},
    "ascii": {"PYTHONIOENCODING": "ascii"},
    "latin-1": {"PYTHONIOENCODING": "latin-1"},
}


@pytest.fixture(params=TERMINALS)
def printed(request, tmp_path):
    def run(*words):
        # As a module, since the command's own Python ignores these variables.
        variables = clean_environment(**TERMINALS[request.param])
        command = [sys.executable, "-m", "preflight", *words]
        finished = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, timeout=60)
        assert finished.returncode in (0, 1), finished.stderr
        return finished.stdout.decode()

    return run


def test_help(printed):
    assert "Usage:" in printed("--help")
    assert all("…" in printed(command, "--help") for command in ("run", "explain"))


def test_reports(printed, tmp_path):
    tree(tmp_path, {"node.json": dump_snapshot(node({"NCL_DEBUG": "é→"}, machine={"hostname": "né→"}))})
    outputs = {
        format: printed("check", "--snapshot", "node.json", "--format", format)
        for format in ("text", "json", "junit", "html")
    }
    assert "né→" in ElementTree.fromstring(outputs["junit"].encode())[0].get("name")
    assert "export NCCL_DEBUG='é→'; unset NCL_DEBUG" in json.loads(outputs["json"])["results"][0]["fixes"]
    assert "export NCCL_DEBUG='é→'" in outputs["text"]
    assert "né→" in outputs["html"]


def test_a_sites_command_and_its_output_in_metrics(printed, tmp_path):
    tree(tmp_path, {"site.toml": '[commands]\nsays = "echo é→; false"'})
    assert "é→" in printed("check", "--config", "site.toml", "--only", "node.command", "--format", "prometheus")
