"""Secrets are planted wherever preflight reads, and every command is run in every format."""

import json
import subprocess
import sys

import pytest

from preflight.engine.snapshots import dump_snapshot
from preflight.explain.reading import BLOCK, find_sources
from preflight.explain.reasoning import diagnose
from preflight.explain.scan import scan
from tests.kit import HEALTHY, PREFLIGHT, clean_environment, tree

SECRET = "Pl4nted" * 3
URL = f"https://me:{SECRET}@127.0.0.1"
FORMATS = ("text", "json", "junit", "prometheus", "html")
VARIABLES = {
    **dict.fromkeys(("HF_TOKEN", "NCCL_API_KEY", "UCX_PASSWORD", "PREFLIGHT_TOKEN", "TORCHELASTIC_RUN_ID"), SECRET),
    **dict.fromkeys(("https_proxy", "no_proxy", "NCCL_URL", "LD_LIBRARY_PATH", "HF_HOME"), URL),
    "NCCL_OPTIONS": f"password={SECRET}",
}
PLUGIN = """
import os
from preflight.api import Advice, check, warn

@check("site.tells", blame="node")
def tells():
    token = os.environ.get("HF_TOKEN", "")
    return warn("plugin saw " + token, repr(dict(os.environ)), token, fixes=[Advice("use " + token, place=token)])

@check("site.crashes", blame="node")
def crashes():
    raise ValueError(os.environ["HF_TOKEN"])
"""
CONFIG = f"""
[commands]
bare = "echo command saw $HF_TOKEN; false"
cut = "echo {"x" * 270} https://me:{SECRET[::-1]}@host; false"
"""
ERROR = "RuntimeError: CUDA error: out of memory"
LOG_LINES = [
    f"+ HF_TOKEN={SECRET} torchrun train.py --hf_token {SECRET} {ERROR}",
    f"{ERROR} with Namespace(hf_token='{SECRET}') from {URL} as hf_{SECRET}",
    f"subprocess.CalledProcessError: Command '['python', '--api-key', '{SECRET}']' returned non-zero exit status 1.",
    f"requests.HTTPError: 401 with {{'Authorization': 'Bearer {SECRET}'}}",
    f"n1:1:2 [0] NCCL INFO Bootstrap : Using token={SECRET}",
]
LAUNCHES = [
    ["true", "--hf_token", SECRET],
    [f"HF_TOKEN={SECRET}", "true"],
    [f"no-such-program train.py --hf_token {SECRET}"],
    ["bash", "-c", f"HF_TOKEN={SECRET} true --hf_token {SECRET}"],
]
# What would go to syslog goes to a file, and `render` can be made to fail with the command line in hand.
WATCHED = """import sys, syslog, preflight.report.output as output
syslog.syslog = lambda _, message: print("syslog", message, file=open("syslog", "a"), flush=True)
def fail(*_): raise RuntimeError(sys.argv)
if sys.argv.pop(1) == "broken": output.render = fail
from preflight.__main__ import main; main()"""


def commands():
    """Each with a text that its output must hold, so that it is known to have reached what was planted."""
    site = ["--config", "site.toml", "--checks-dir", "plugins"]
    for format in FORMATS:
        shown = ["-v", "--format", format]
        yield ["check", *site, *shown, "--baseline", "old.json", "--", *LAUNCHES[0]], "plugin saw ***"
        yield ["check", "--snapshot", "old.json", *shown], "***"
        yield ["run", *site, *shown, "--warn-only", "--", *LAUNCHES[3]], "command saw ***"
        yield ["cluster", *site, *shown], "plugin saw ***"
        yield ["diff", *shown, "old.json", "new.json"], "preflight" if format in ("junit", "prometheus") else "***"
        line = f"docker run -e HF_TOKEN={SECRET} -e URL={URL} image torchrun t.py --hf_token {SECRET}".split()
        yield ["container", "--host", "old.json", *shown, "--", *line], "shm.size"
        yield ["watched", "slurm", "health", "--report-only", "--state-dir", "state", *site, *shown], "syslog"
    for launch in LAUNCHES:
        yield ["snapshot", "--config", "site.toml", "--", *launch], "command saw ***"
        yield ["run", "--warn-only", "-v", "--", *launch], "passed"
    for format in ("text", "json"):
        yield ["explain", "-v", "--format", format, "logs"], "***"
    for format in ("text", "json", "markdown"):
        yield ["checks", "--checks-dir", "plugins", "--format", format], "plugin.broken"
    for command in ("check", "run"):
        yield ["broken", command, "--", *LAUNCHES[0]], "internal error"
        yield [command, "--reach", URL, "--", "true"], "@127.0.0.1"
        yield [command, f"--hf_token={SECRET}", "--", "true"], "hf_token"
    yield ["explain", URL], "cannot read"
    yield [f"HF_TOKEN={SECRET}"], "HF_TOKEN"


def old_snapshot():
    document = json.loads(dump_snapshot(HEALTHY))
    document["job"] |= {"entry_script": LAUNCHES[2][0], "prepared_by": f"HF_TOKEN={SECRET}", "refused": [URL]}
    document["environment"]["variables"] = {name: value for name, value in VARIABLES.items() if "RUN_ID" not in name}
    document["commands"] = {"raid": {"status": 1, "last_line": f"token: {SECRET}"}}
    return json.dumps(document)


@pytest.mark.parametrize(("words", "expected"), list(commands()), ids=lambda each: " ".join(each[:9])[:60])
def test_no_planted_secret_is_printed_or_stored(tmp_path, words, expected):
    files = {
        "site.toml": CONFIG,
        "plugins/site.py": PLUGIN,
        "plugins/broken.py": "import os; raise ValueError(os.environ['HF_TOKEN'])",
        ".nccl.conf": f"NCCL_X={URL}\nNCCL_TOKEN={SECRET}\nNCCL_DEBUG=INFO HF_TOKEN={SECRET}\n",
        "old.json": old_snapshot(),
        "new.json": dump_snapshot(HEALTHY),
        **{f"logs/{number}-token={SECRET}": line for number, line in enumerate(LOG_LINES)},
    }
    tree(tmp_path, files)
    program = [sys.executable, "-c", WATCHED] if words[0] in ("watched", "broken") else [PREFLIGHT]
    variables = clean_environment(**VARIABLES, HOME=str(tmp_path), NCCL_CONF_FILE=".nccl.conf")
    finished = subprocess.run([*program, *words], env=variables, cwd=tmp_path, capture_output=True, timeout=120)
    made = [path for path in tmp_path.rglob("*") if path.is_file() and str(path.relative_to(tmp_path)) not in files]
    output = b"".join([finished.stdout, finished.stderr, *(path.read_bytes() for path in made)]).decode()
    assert expected in output
    assert [line for line in output.splitlines() if SECRET[:7] in line or SECRET[6::-1] in line] == []


def long_lines():
    """The secret moves across each place where a line is cut: to be quoted, to be matched, and to be read."""
    for secret in (f"--hf_token {SECRET}", URL):
        for shift in range(0, 48, 4):
            yield f"{'x ' * 200}{secret} {'y' * (60 + shift)} {ERROR} {'z ' * 200}"
            yield f"{ERROR} {'y' * (235 + shift)} {secret} {'z ' * 200}"
            yield f"{'x' * (3560 + shift)} {secret} {'y' * 50}{' ' * 400}{ERROR}"
            yield f"{'x ' * 1950}{ERROR} {'y' * (15 + shift)} {secret} {'z ' * 400}"
        yield f"{'x' * (BLOCK - 415)} {secret} {' ' * 400}{ERROR}"


def test_no_cut_in_a_long_line_parts_a_secret_from_what_marks_it(tmp_path):
    for line in long_lines():
        (tmp_path / "log").write_text(line)
        quote = diagnose(scan(find_sources([str(tmp_path / "log")]))).first_error.quote
        assert "out of memory" in quote
        assert not any(part in quote for part in ("Pl4", "nted")), quote
