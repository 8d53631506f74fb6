"""A container in front of a launcher: the command that it runs, and the variables that this gets."""

from __future__ import annotations

import re
from collections.abc import Mapping

from preflight.job import container_tables
from preflight.job.command import Command
from preflight.syntax.options import Options
from preflight.syntax.words import UNKNOWN, assignments, part_of
from preflight.text.errors import InputError

PREFIXES = ("SINGULARITY", "APPTAINER")
_NOT_PASSED = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
_PROGRAMS = r"(.*/)?(torchrun|accelerate|deepspeed|python[0-9.]*|vllm|mpirun|bash|sh)"


def enter(name: str, words: list[str], command: Command) -> tuple[Options, list[str], Command] | None:
    """None where the line starts no container, or cannot be read."""
    is_engine = name in container_tables.ENGINE_TABLES
    ahead, after = container_tables.ENGINE_TABLES.get(name) or (
        container_tables.APPTAINER,
        container_tables.APPTAINER_EXEC,
    )
    try:
        verb_at = ahead.parse(words).end
        if "".join(words[verb_at : verb_at + 1]) not in (("run",) if is_engine else ("exec", "run")):
            return None
        given, image_at, _ = after.parse(words, verb_at + 1)
        variables = (_engines if is_engine else apptainers)(given, command.variables)
    except InputError:
        return None
    rest = [*filter(None, [given.text("entrypoint")]), *words[image_at + 1 :]]
    if "".join(words[image_at : image_at + 1]).startswith(UNKNOWN) and not given.text("entrypoint"):
        # It may be further options, so that the image comes later.
        rest = rest[next((at for at, word in enumerate(rest) if re.fullmatch(_PROGRAMS, word)), len(rest)) :]
    # The launcher's files are the container's, and an engine shows it none of the caller's unasked.
    inside = command._replace(variables=variables, moved_by=name, has_new_files=command.has_new_files or is_engine)
    return given, rest, inside._replace(prepared_by="--env-file") if given.every("env-file") else inside


def _engines(options: Options, caller: Mapping[str, str]) -> dict[str, str]:
    passed = options.values("env")
    return {name: caller[name] for name in passed if name in caller} | assignments(passed)


def is_on(options: Options, caller: Mapping[str, str], *flags: str) -> bool:
    """Each of Apptainer's switches has a variable too."""
    return options.is_on(*flags) or any(setting(caller, flag.upper()).lower() in ("1", "true") for flag in flags)


def setting(caller: Mapping[str, str], name: str) -> str:
    return next(filter(None, (caller.get(f"{prefix}_{name}") for prefix in reversed(PREFIXES))), "")


def apptainers(options: Options, caller: Mapping[str, str], from_files: Mapping[str, str] = {}) -> dict[str, str]:
    hidden = {*_NOT_PASSED, *",".join(options.values("no-env")).split(",")}
    is_clean = is_on(options, caller, "cleanenv", "containall", "compat")
    variables = {} if is_clean else {name: value for name, value in caller.items() if name not in hidden}
    for prefix in (f"{each}ENV_" for each in PREFIXES):
        variables.update({name[len(prefix) :]: value for name, value in caller.items() if name.startswith(prefix)})
    variables.update(from_files)
    for entries in options.values("env"):
        # Commas part the entries only where there are several.
        pairs = re.split(r",(?=\"?\w+=)", entries) if entries.count("=") > 1 else [entries]
        variables.update(assignments(part_of(entries, pair.strip('"')) for pair in pairs))
    return variables
