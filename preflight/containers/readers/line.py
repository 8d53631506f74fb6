"""Reads the command line that starts a container. It runs nothing."""

from __future__ import annotations

import json
import os.path
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from preflight.containers.config import ENGINES, Container
from preflight.containers.projection.job import passed_by_mpirun
from preflight.containers.readers import apptainer, flag_tables, pyxis
from preflight.containers.readers.engine_options import read_options
from preflight.containers.readers.flags import Option, Options, Table
from preflight.containers.readers.misplaced import misplaced
from preflight.job import scheduler
from preflight.job.options import positive
from preflight.text import listed
from preflight.text.errors import InputError

_ALIASES = {"nvidia-docker": "docker", "singularity": "apptainer", "podman-hpc": "podman"}
_EXPECTED = "docker, podman, nerdctl, apptainer, singularity, or srun with --container-image"
_DAEMON = {"docker": "DOCKER_HOST", "podman": "CONTAINER_HOST"}
_MPI = ("mpirun", "mpiexec")
# Their options are passed over, up to the next of _STARTERS.
_WRAPPERS = ("timeout", "nice", "numactl", "taskset", "stdbuf")
_STARTERS = (*ENGINES, *_MPI, "apptainer", "srun", "sudo", "env", "sh", "bash")
_MOST_WORDS = 10_000
_LITERAL = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\""""


class Line(NamedTuple):
    words: tuple[str, ...]
    config: Container
    options: Options
    # where the program, its verb and its options' end stand, and where the container's command starts
    program_at: int
    verb_at: int
    options_end: int
    command_at: int
    # Pyxis names its image in an option
    image_at: int = 0
    # the engine's options that stand after the image
    misplaced: tuple[Option, ...] = ()


def read_line(given: Sequence[str], caller: Mapping[str, str]) -> Line:
    words = _split(given[0]) if len(given) == 1 else tuple(given)
    if len(words) > _MOST_WORDS:
        raise InputError(f"the command has more than the limit of {_MOST_WORDS:,} words")
    at, variables, is_root = 0, dict(caller), False
    allocation = Options()
    mpi_options: Sequence[str] | None = None
    while at < len(words):
        name = _program(words[at])
        if re.match(r"[A-Za-z_]\w*=", words[at]):
            variables.update([words[at].partition("=")[::2]])
            at += 1
        elif name in ("sudo", "env"):
            options, at = _options(flag_tables.SUDO if name == "sudo" else flag_tables.ENV, words, at + 1)
            variables = _left_by(name, options, variables)
            is_root = is_root or (name == "sudo" and options.text("user") in ("", "root"))
        elif name in ("exec", "nohup", "time", "command"):
            at += 1
        elif name in _WRAPPERS + _MPI:
            rest = next((each for each in range(at + 1, len(words)) if _program(words[each]) in _STARTERS), len(words))
            mpi_options = words[at + 1 : rest] if name in _MPI else mpi_options
            variables.update(passed_by_mpirun(mpi_options or ()))
            at = rest
        elif name == "srun":
            allocation, rest = _options(flag_tables.SRUN, words, at + 1)
            variables = pyxis.exported(allocation, variables)
            if allocation.every("container-image", "container-name") or "PYXIS_CONTAINER_IMAGE" in variables:
                config = pyxis.read_options(allocation, variables)._replace(command=words[rest:])
                return Line(words, config, allocation, at, at, _end(allocation, at), rest)
            at = rest
        elif name == "apptainer" or name in flag_tables.ENGINE_TABLES:
            line = _apptainer(words, at, variables) if name == "apptainer" else _engine(name, words, at, variables)
            config = line.config._replace(rootless=False) if is_root else line.config
            if mpi_options is not None:
                config = _under_mpirun(config, mpi_options)
            return line._replace(config=pyxis.with_allocation(config, allocation, variables) if allocation else config)
        elif name in ("sh", "bash"):
            raise InputError(f"{name}'s script is not read; give the line in it that starts the container")
        else:
            program = re.split(r"[=\s]", name)[0]
            raise InputError(f"{program!r} starts no container that preflight knows; it reads {_EXPECTED}")
    raise InputError(f"the command starts no container; preflight reads {_EXPECTED}")


def _program(word: str) -> str:
    name = os.path.basename(word)
    return _ALIASES.get(name, name)


def _under_mpirun(config: Container, options: Sequence[str]) -> Container:
    """Its host file has the last word, so the shape is a guess."""
    asked = scheduler.requested("mpirun", options, {})
    ranks = positive(asked.nproc_per_node) if asked.nnodes > 1 else None
    return config._replace(nodes=asked.nnodes, tasks_per_node=ranks, guessed=("nodes",), scheduled=True)


def _split(text: str) -> tuple[str, ...]:
    """A line that was pasted as one word. No shell has expanded it, and quoting it again would change its meaning."""
    if special := re.search(r"[$`;|&<>]", re.sub(_LITERAL, _unescaped, text, flags=re.DOTALL)):
        raise InputError(f"the command holds a shell's {special[0]}; give it without quotes around it, after --")
    try:
        return tuple(shlex.split(re.sub(r"\\\r?\n", "", text)))
    except ValueError as error:
        raise InputError(f"the command cannot be split into words: {error}") from None


def _unescaped(found: re.Match[str]) -> str:
    """What a shell still acts on in a quoted piece."""
    return re.sub(r"(?s)\\.|[^$`]", "", found[0]) if found[0].startswith('"') else ""


def _options(table: Table, words: Sequence[str], at: int) -> tuple[Options, int]:
    options, rest = table.split(words, at)
    return Options(options), rest


def _end(options: Options, verb_at: int) -> int:
    return options[-1].end if options else verb_at + 1


def _left_by(wrapper: str, options: Options, variables: dict[str, str]) -> dict[str, str]:
    if wrapper == "env":
        unset = variables if options.every("ignore-environment") else options.values("unset")
        return {name: value for name, value in variables.items() if name not in unset}
    kept = ",".join(options.values("preserve-env", "keep-env")).split(",")
    return {name: value for name, value in variables.items() if "true" in kept or name in kept}


def _after_verb(table: Table, words: tuple[str, ...], verb_at: int) -> tuple[Options, int]:
    """The options, and where the image stands."""
    options, image_at = _options(table, words, verb_at + 1)
    if image_at == len(words):
        raise InputError(f"{table.program}: no image is named after the options")
    image = words[image_at]
    if not image or re.match(r"[\s\\\u2010-\u2015\u2212]", image):
        cause = "an empty variable, a space after a \\, or a typographic dash"
        raise InputError(
            f"{table.program}: {image.partition('=')[0]!r} stands where the image should; look for {cause}"
        )
    return options, image_at


def _engine(engine: str, words: tuple[str, ...], at: int, variables: Mapping[str, str]) -> Line:
    global_table, run_table = flag_tables.ENGINE_TABLES[engine]
    global_options, verb_at = _options(global_table, words, at + 1)
    verb_at += words[verb_at : verb_at + 1] == ("container",)
    verb = "".join(words[verb_at : verb_at + 1])
    if verb not in ("run", "create"):
        hint = {"compose": "give the Compose file with --file", "exec": "name a running container with --name"}
        raise InputError(f"`{engine} {verb}` is not read; {hint.get(verb, f'preflight reads `{engine} run`')}")
    options, image_at = _after_verb(run_table, words, verb_at)
    config = read_options(engine, options, variables)
    daemon = global_options.text("host") or global_options.text("url") or variables.get(_DAEMON.get(engine, ""), "")
    config = config._replace(
        command=(*_entrypoint(options.text("entrypoint")), *words[image_at + 1 :]),
        rootless="/run/user/" in daemon if engine == "docker" else None,
        oci_runtime="nvidia" if words[at].endswith("nvidia-docker") else config.oci_runtime,
    )
    if daemon.startswith(("tcp:", "ssh:")) or global_options.every("context", "connection"):
        config = config.noting("the engine may be another machine's; give that machine's snapshot with --host")
        config = config._replace(is_remote=True)
    line = Line(words, config, options, at, verb_at, _end(options, verb_at), image_at + 1, image_at)
    is_for_its_program = os.path.basename(options.text("entrypoint")) not in ("", "bash", "sh")
    return line if is_for_its_program else _with_misplaced(line, run_table)


def _with_misplaced(line: Line, table: Table) -> Line:
    late = misplaced(table, line.words, line.command_at)
    if not late:
        return line
    flags = listed(dict.fromkeys(f"--{option.name}" for option in late))
    verb = "stands after the image, so it goes" if len(late) == 1 else "stand after the image, so they go"
    note = f"{flags} {verb} to the container and not to {line.config.runtime}"
    return line._replace(config=line.config._replace(misplaced=flags).noting(note), misplaced=tuple(late))


def _entrypoint(text: str) -> list[str]:
    """Podman also takes a JSON list."""
    try:
        return [str(word) for word in json.loads(text)] if text.startswith("[") else [text] * bool(text)
    except (ValueError, RecursionError):
        return [text]


def _apptainer(words: tuple[str, ...], at: int, variables: Mapping[str, str]) -> Line:
    _, verb_at = _options(flag_tables.APPTAINER, words, at + 1)
    verb_at += words[verb_at : verb_at + 1] == ("instance",)
    if words[verb_at : verb_at + 1] not in (("exec",), ("run",), ("shell",), ("start",)):
        raise InputError("of Apptainer's commands, preflight reads exec, run, shell and instance start")
    options, image_at = _after_verb(flag_tables.APPTAINER_EXEC, words, verb_at)
    command_at = image_at + 1 + (words[verb_at - 1] == "instance")
    config = apptainer.read_options(options, variables)._replace(command=words[command_at:])
    line = Line(words, config, options, at, verb_at, _end(options, verb_at), command_at, image_at)
    return _with_misplaced(line, flag_tables.APPTAINER_EXEC)
