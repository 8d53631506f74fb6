"""Follows a command through env, srun, mpirun, `sh -c` and the like, to the launcher or program behind them."""

from __future__ import annotations

import os.path
import re

from preflight.job import scheduler, script, shell, spreaders, tables
from preflight.job.command import Command
from preflight.job.options import UNKNOWN, Parsed, Table, parse

_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}
_LAUNCHERS = {
    "torchrun": "torchrun",
    "accelerate-launch": "accelerate",
    "accelerate": "accelerate",
    "deepspeed": "deepspeed",
    "ds": "deepspeed",
}
_SHELLS = {"sh", "bash", "dash", "zsh", "ash", "ksh"}
_SPREADERS = {"srun", "mpirun", "mpiexec", "mpiexec.hydra", "mpirun.openmpi", "orterun", "prterun"}
_MOVING = {
    *("docker", "podman", "nerdctl", "apptainer", "singularity", "enroot", "shifter", "podman-hpc", "ch-run"),
    *("ssh", "pdsh", "su", "runuser", "gosu", "sbatch", "salloc", "kubectl", "unshare", "nsenter", "chroot"),
    *("horovodrun", "jsrun", "aprun", "systemd-run"),
}
_KNOWN = {*_LAUNCHERS, *_SHELLS, *_SPREADERS, *_MOVING, *tables.TRANSPARENT, *tables.PREPARING}
_KNOWN |= {"env", "sudo", "numactl"}
_MEMORY_POLICIES = ("membind", "interleave", "weighted-interleave", "preferred", "preferred-many", "localalloc")
_PYTHON = r"python[0-9.]*t?"
_DEEPEST = 16


def follow(words: list[str], command: Command, depth: int = _DEEPEST) -> Command:
    words, command = _assign(words, command)
    if not words or not depth:
        return command
    name, rest = os.path.basename(words[0]), words[1:]
    if name in _LAUNCHERS:
        if name == "accelerate" and rest[:1] != ["launch"]:
            return command
        arguments = rest[1:] if name == "accelerate" else rest
        return command._replace(launcher=_LAUNCHERS[name], arguments=tuple(arguments), script=words[0])
    if re.fullmatch(_PYTHON, name):
        return _python(rest, command._replace(python=words[0]))
    if name in _SHELLS:
        return _shell(name, rest, command, depth)
    if name in _MOVING:
        return command._replace(moved_by=name)
    if name in _KNOWN:
        return follow(*_step(name, rest, command), depth - 1)
    if name.endswith((".sh", ".bash")) or UNKNOWN in name:
        return command._replace(prepared_by="a shell script")
    if not name.endswith(".py") and any(map(_is_program, rest)):
        command = command._replace(prepared_by=command.prepared_by or "a wrapper that preflight does not know")
    return command._replace(program=words[0])


def _is_program(word: str) -> bool:
    name = os.path.basename(word)
    return "=" not in word and bool(name in _KNOWN or re.fullmatch(_PYTHON, name) or name.endswith((".sh", ".py")))


def is_wrapper(word: str) -> bool:
    return os.path.basename(word) in _KNOWN


def _assign(words: list[str], command: Command) -> tuple[list[str], Command]:
    count = next((at for at, word in enumerate(words) if not re.match(script.ASSIGNMENT, word)), len(words))
    assigned = dict(word.partition("=")[::2] for word in words[:count])
    if any(UNKNOWN in value for value in assigned.values()):
        command = command._replace(prepared_by=command.prepared_by or script.SUBSTITUTION)
    return words[count:], command._replace(variables={**command.variables, **assigned})


def _options(name: str, words: list[str], table: Table, command: Command) -> tuple[Parsed, Command]:
    """A wrapper's own options. Where its end is in doubt, no word is read that may be the program's."""
    given = parse(words, table, _is_program)
    if given.guessed_at is not None and not any(map(_is_program, given.rest[:1])):
        given = parse(words[: given.guessed_at], table)
        command = command._replace(prepared_by=f"an option of {name} that preflight does not know")
    elif given.rest and given.rest[0].startswith(UNKNOWN):
        start = next((at for at, word in enumerate(given.rest) if _is_program(word)), 0)
        given, command = given._replace(rest=given.rest[start:]), command._replace(prepared_by=script.SUBSTITUTION)
    folder = given.last("chdir")
    return given, command._replace(folder=command.locate(folder)) if folder else command


def _step(name: str, words: list[str], command: Command) -> tuple[list[str], Command]:
    """The command that a wrapper runs, and what it does to that."""
    if name in _SPREADERS:
        return _spread("srun" if name == "srun" else "mpirun", words, command)
    if name == "env":
        return _env(words, command)
    if name == "sudo":
        given, command = _options(name, words, tables.SUDO, command)
        kept = given.values("E", "preserve-env")
        names = command.variables if "" in kept else ",".join(["PATH", *kept]).split(",")
        variables = {each: value for each, value in command.variables.items() if each in names}
        return given.rest, command._replace(variables=variables, moved_by=name, prepared_by=name)
    if name == "numactl":
        given, command = _options(name, words, tables.NUMACTL, command)
        return given.rest, command._replace(binds_memory=command.binds_memory or bool(given.values(*_MEMORY_POLICIES)))
    if name in tables.TRANSPARENT:
        table, operands = tables.TRANSPARENT[name]
        given, command = _options(name, words, table, command)
        return given.rest[operands:], command
    table, verb = tables.PREPARING[name]
    at = words.index(verb) if verb in words else 0 if not verb else len(words)
    given, command = _options(name, words[:at] + words[at + bool(verb) :] if at < len(words) else [], table, command)
    return ["python", "-m", *given.rest] if given.values("module") else given.rest, command._replace(prepared_by=name)


def _spread(name: str, words: list[str], command: Command) -> tuple[list[str], Command]:
    # A colon starts another part of the job, which has options of its own and may have a program of its own.
    own = words[: words.index(":")] if ":" in words else words
    given, command = _options(name, own, tables.SPREADERS[name], command)
    spread = scheduler.asked_for(name, given, command.variables)
    command = (spreaders.under_srun if name == "srun" else spreaders.under_mpirun)(given, command)
    command = command._replace(spread=spread, spread_by=name)
    if len(own) < len(words) or given.values("multi-prog"):
        return [], command._replace(moved_by=name, prepared_by=name)
    return given.rest, command


def _env(words: list[str], command: Command) -> tuple[list[str], Command]:
    given, command = _options("env", words, tables.ENV, command)
    rest, is_cleared = given.rest, bool(given.values("ignore-environment"))
    if rest[:1] == ["-"]:
        rest, is_cleared = rest[1:], True
    unset = set(given.values("unset"))
    kept = {name: value for name, value in command.variables.items() if not is_cleared and name not in unset}
    if split := given.last("split-string"):
        rest = ["env", *shell.words(split, command.variables), *rest]
    return rest, command._replace(variables=kept)


def _python(words: list[str], command: Command) -> Command:
    # -c and -m end Python's own options.
    end = next((at for at, word in enumerate(words) if re.match(r"-[bBdEiIOPqRsSuvx]*[cm]", word)), len(words))
    end += 2 if words[end : end + 1] and re.fullmatch(r"-[bBdEiIOPqRsSuvx]*[cm]", words[end]) else 1
    given = parse(words[:end], tables.PYTHON)
    if module := given.last("m"):
        is_launcher = module in _MODULES
        return command._replace(launcher=_MODULES[module], arguments=tuple(words[end:])) if is_launcher else command
    if given.values("c") or given.guessed_at is not None or not given.rest:
        return command
    if os.path.basename(given.rest[0]) in _LAUNCHERS:
        return follow(given.rest + words[end:], command, 1)._replace(script=None)
    return command._replace(program=given.rest[0])


def _shell(name: str, words: list[str], command: Command, depth: int) -> Command:
    given = parse(words, tables.SHELL)
    if not (given.values("c") and given.rest):
        return command._replace(prepared_by="a shell script")
    if given.values("login", "i", "a"):
        command = command._replace(prepared_by=f"{name}'s login files")
    return script.follow(given.rest[0], command, lambda inner, so_far: follow(inner, so_far, depth - 1))
