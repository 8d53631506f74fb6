"""Starts the user's image with the user's options, and takes a snapshot in it instead of running the job."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Sequence

from preflight.bundle import write_bundle
from preflight.containers.config import ENGINES
from preflight.containers.projection import Projection, scopes
from preflight.containers.projection.job import without_preflight
from preflight.containers.projection.running import last_line
from preflight.containers.readers.line import Line
from preflight.engine.catalog import all_probes
from preflight.engine.snapshots import load_snapshot
from preflight.facts import Failed
from preflight.facts.node import Machine
from preflight.facts.snapshot import Snapshot
from preflight.text.errors import InputError

# Time to pull a large image, and to start eight GPUs.
LONGEST_SECONDS = 1800
_REMOVAL_SECONDS = 60
_INSIDE = "/.preflight.pyz"
_NOT_FOUND = ("executable file not found", "not found in $PATH", "no such file or directory")
# These would keep the output from us, or disturb the real container or the image.
_LEFT_OUT = (
    *("attach", "detach", "interactive", "tty", "rm", "rmi", "restart", "replace", "name", "entrypoint", "sig-proxy"),
    *("cidfile", "pidfile", "conmon-pidfile", "publish", "publish-all", "ip", "ip6", "mac-address", "network-alias"),
    *("log-driver", "log-opt", "health-cmd", "health-startup-cmd"),
)


def take_live_snapshot(line: Line, python: str | None, snapshot_options: Sequence[str]) -> Snapshot:
    if line.config.runtime == "enroot" or line.config.scheduled:
        raise InputError(
            "--live starts nothing on other nodes; have srun or mpirun start `preflight check` in the container"
        )
    with tempfile.TemporaryDirectory(prefix="preflight-") as folder:
        bundle, answer = f"{folder}/preflight.pyz", f"{folder}/snapshot.json"
        write_bundle(bundle, bytecode=False)
        # The image's own PREFLIGHT_OUTPUT must not send the snapshot elsewhere.
        arguments = ["-I", "-S", _INSIDE, "snapshot", "--output=-", *snapshot_options, "--"]
        arguments += without_preflight(line.config.command)
        for interpreter in [python] if python else ["python3", "python"]:
            status, errors = _start(line, bundle, [interpreter, *arguments], answer)
            if not status:
                return _as_far_as_known(load_snapshot(answer), line)
            if not (interpreter in errors and any(text.lower() in errors.lower() for text in _NOT_FOUND)):
                raise InputError(f"--live: the container ended with status {status}: {errors}")
    raise InputError(f"--live needs a Python in the image, and found no {python or 'python3'}; --python names another")


def _as_far_as_known(taken: Snapshot, line: Line) -> Snapshot:
    """The image's entrypoint was passed over, and it may activate an environment or take the command as arguments."""
    if line.options.every("entrypoint"):
        return taken
    unseen = Failed("the image's entrypoint may prepare the job's program")
    return taken._replace(**{name: unseen for name, probe in all_probes().items() if probe.of_the_command})


def with_hosts_facts(taken: Snapshot, projected: Snapshot) -> Projection:
    """The machine is seen better from its host. Its boot id stays, to show if the host's snapshot is another's."""
    machine = projected.machine
    if isinstance(machine, Machine) and isinstance(taken.machine, Machine):
        machine = machine._replace(boot_id=taken.machine.boot_id, boot_time=taken.machine.boot_time)
    facts = {**scopes.machine_facts(projected), "machine": machine, "runtime": projected.runtime}
    return Projection(taken._replace(folders={**taken.folders, **scopes.required_folders(projected)}, **facts), {})


def _start(line: Line, bundle: str, command: list[str], answer: str) -> tuple[int, str]:
    """The exit status, and the last line of the errors."""
    name, is_engine = f"preflight-{os.urandom(6).hex()}", line.config.runtime in ENGINES
    # A line may begin with NAME=value.
    program = ["env", *line.words[: line.verb_at - (line.words[line.verb_at - 1] in ("container", "instance"))]]
    program = [
        word for at, word in enumerate(program) if at > line.program_at or word not in ("exec", "time", "command")
    ]
    options = [f"--{each.name}={each.value}" for each in line.options if not (is_engine and each.name in _LEFT_OUT)]
    image = line.words[line.image_at]
    if is_engine:
        # z labels the file for SELinux.
        rights = "ro" if line.config.runtime == "nerdctl" else "ro,z"
        own = ["--rm", f"--name={name}", f"--volume={bundle}:{_INSIDE}:{rights}", f"--entrypoint={command[0]}"]
        words = [*program, "run", *options, *own, image, *command[1:]]
    else:
        words = [*program, "exec", *options, f"--bind={bundle}:{_INSIDE}:ro", image, *command]
    finished = None
    try:
        with open(answer, "wb") as output:
            finished = subprocess.run(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, timeout=LONGEST_SECONDS
            )
    except subprocess.TimeoutExpired:
        raise InputError(f"--live: the container gave no snapshot within {LONGEST_SECONDS} s") from None
    finally:
        if is_engine and finished is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run([*program, "rm", "--force", name], capture_output=True, timeout=_REMOVAL_SECONDS)
    return finished.returncode, last_line(finished.stderr)
