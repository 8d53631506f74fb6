"""No output holds a secret of the line, and the corrected command still hands each on."""

import html
import re
import subprocess

import pytest

from tests.kit import tree

SECRET = "s3cr3t 'pw\\ $x"
PLAIN = "hunter2hunter2"
LINES = {
    "variable": (["docker", "run", "-e", f"HF_TOKEN={SECRET}", "I"], {"HF_TOKEN": SECRET}),
    "one word": (["docker", "run", f"--env=WANDB_API_KEY={PLAIN}", "I", "t", ""], {"WANDB_API_KEY": PLAIN}),
    "in front": ([f"HF_TOKEN={PLAIN}", "docker", "run", "-e", "HF_TOKEN", "I"], {"HF_TOKEN": PLAIN}),
    "option": (["docker", "run", "I", "t.py", "--hf_token", SECRET, "=x"], {"HF_TOKEN": SECRET}),
    "again": (["docker", "run", "-e", f"HF_TOKEN={PLAIN}", "I", "t.py", PLAIN], {"HF_TOKEN": PLAIN}),
    "address": (["docker", "run", "-e", f"DB=postgres://me:{PLAIN}@db/x", "I"], {"PASSWORD": PLAIN}),
    "script": (
        ["docker", "run", "I", "sh", "-c", f"HF_TOKEN={PLAIN} t\nu --api-key {PLAIN}x; echo '$1'"],
        {"HF_TOKEN": PLAIN, "API_KEY": f"{PLAIN}x"},
    ),
}


def printed(output):
    return output.split("corrected command:\n")[1].partition("\n\n")[0]


@pytest.mark.parametrize("name", LINES)
@pytest.mark.parametrize("format", ["text", "json", "junit", "prometheus", "html"])
def test_no_format_holds_a_secret(container, name, format):
    status, output = container.run("-v", f"--format={format}", "--", *LINES[name][0])
    assert status == 0 and not re.search("s3cr3t|hunter2", output)


@pytest.mark.parametrize("name", LINES)
def test_the_engine_gets_the_same_words_or_is_not_started(container, tmp_path, name):
    words, variables = LINES[name]
    tree(tmp_path, {"docker": "#!/bin/sh\nprintf '%s\\0' \"$@\"\n"}).joinpath("docker").chmod(0o755)
    path = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    report, line = container.report("--", *words), printed(container.run("--", *words)[1])
    assert f"export {', '.join(variables)} with" in report["notes"][-1]
    assert f"<pre>{html.escape(line)}</pre>" in container.run("--format=html", "--", *words)[1]
    for command in (report["corrected_command"], ["bash", "-c", line]):
        given = subprocess.run(command, env={**path, **variables}, capture_output=True, text=True).stdout.split("\0")
        assert [word for word in given[:-1] if word not in ("--shm-size=1g", "--gpus=all")] == words[
            words.index("run") :
        ]
        unset = subprocess.run(command, env=path, capture_output=True, text=True)
        assert unset.returncode and not unset.stdout and next(iter(variables)) in unset.stderr


def test_a_variable_that_is_exported_already_is_passed_by_name(container):
    line = f"docker run --gpus all -e HF_TOKEN={PLAIN} I"
    by_name = container.line(f"-- {line}", env={"HF_TOKEN": PLAIN})["corrected_command"]
    assert " ".join(by_name) == "docker run --gpus all -e HF_TOKEN --shm-size=1g I"
    under_sudo = container.run("--", "sudo", *line.split(), env={"HF_TOKEN": PLAIN})[1]
    assert printed(under_sudo) == 'sudo docker run --gpus all -e HF_TOKEN="${HF_TOKEN:?}" --shm-size=1g I'


@pytest.mark.parametrize(
    ("word", "env", "expected"),
    [
        (f"HF_TOKEN={PLAIN}", {"HF_TOKEN": "another"}, 'HF_TOKEN="${HF_TOKEN_2:?}"'),
        (f"HF_TOKEN={PLAIN}", {"MY_TOKEN": PLAIN}, 'HF_TOKEN="${MY_TOKEN:?}"'),
        (f"HUB={PLAIN}", {"MY_TOKEN": PLAIN}, 'HUB="${MY_TOKEN:?}"'),
    ],
)
def test_no_variable_with_another_value_is_taken(container, word, env, expected):
    assert expected in printed(container.run("--", "docker", "run", "-e", word, "I", env=env)[1]).split()


@pytest.mark.parametrize(
    "line",
    [
        f"docker run --shm-size HF_TOKEN={PLAIN} I",
        f"docker run -e HF_TOKEN={PLAIN} --ulimit {PLAIN} I",
        f"docker run -Z{PLAIN} I",
        f"docker run --hf_token={PLAIN} I",
        f"docker run --env-file https://me:{PLAIN}@host/x I",
        f"docker HF_TOKEN={PLAIN} run I",
    ],
)
def test_no_error_holds_a_secret(container, line):
    assert "hunter2" not in container.refusal("--", *line.split()) + container.refusal("--", line)


def test_a_password_that_breaks_its_yaml_is_not_repeated(container):
    content = f"services: {{s: {{environment: {{DB_PASSWORD: *{PLAIN} }}}}}}"
    assert "hunter2" not in container.refusal("--file", container.saved(content))


@pytest.mark.parametrize(
    ("password", "rest"),
    [
        ("pytorch", "pytorch/pytorch:2.4"),
        ("postgres", "-e POSTGRES_USER=postgres postgres"),
        ("nvidia", "--runtime=nvidia I"),
        ("python", "I python t.py"),
        ("transformers", "I t.py --from /opt/transformers/bert"),
    ],
)
def test_a_password_that_is_an_ordinary_word_of_the_line_is_not_pointed_out(container, password, rest):
    line = printed(container.run("--", *f"docker run -e DB_PASSWORD={password} {rest}".split())[1])
    assert re.sub(" --(shm-size=1g|gpus=all)", "", line) == f'docker run -e DB_PASSWORD="${{DB_PASSWORD:?}}" {rest}'


@pytest.mark.parametrize(
    ("password", "rest"), [("swordfish", "-e X=swordfish I t.py swordfish"), (PLAIN, f"--name=a-{PLAIN} I")]
)
def test_a_password_that_is_given_again_is_hidden_again(container, password, rest):
    assert password not in container.run("--", *f"docker run -e DB_PASSWORD={password} {rest}".split())[1]


def test_no_error_points_out_an_ordinary_word(container):
    assert "pytorch.env" in container.refusal("--", *"docker run -e PASSWORD=pytorch --env-file pytorch.env I".split())
