"""Follows the commands of an `sh -c` string up to the launcher."""

from __future__ import annotations

import os.path
import re
from collections.abc import Callable
from itertools import dropwhile

from preflight.job.command import Command
from preflight.syntax import shell
from preflight.syntax.words import ASSIGNMENT, UNKNOWN, assignments

SUBSTITUTION = "a shell substitution"

_BRANCHING = {"if", "for", "while", "case", "until"}
_ACTIVATING = {"source", ".", "module", "ml", "conda", "mamba", "micromamba", "ulimit"}
# Shell words after which the variables and limits are no longer the ones that preflight sees.
_UNFOLLOWED = {*_BRANCHING, *_ACTIVATING, "eval", "declare", "typeset", "readonly", "read", "pushd", "popd", "(", "{"}
# These change nothing that a check looks at, and are expected to succeed.
_HARMLESS = {
    *("", "cd", "set", "export", "unset", "echo", "printf", "true", ":", "mkdir", "sleep", "umask", "trap"),
    *("ls", "pwd", "date", "hostname", "env", "printenv", "nvidia-smi", "ibstat", "ibv_devinfo", "df", "which"),
}
_CONDITION = "a condition in the shell line"

Follow = Callable[[list[str], Command], Command]


def follow(text: str, command: Command, follow_words: Follow) -> Command:
    local: dict[str, str] = {}
    last = command
    # whether a command of this && chain may fail, whether a variable was set after one, and whether one is a test
    may_stop = may_be_unset = is_tested = False
    open_branches = 0
    commands = list(shell.commands(text))
    for at, (operator, line, writes) in enumerate(commands):
        if operator == "||" and line.split()[0].startswith(("exit", "true", ":")):
            continue
        name = os.path.basename(next((word for word in line.split() if "=" not in word), ""))
        if may_be_unset and operator != "&&":
            command = command._replace(prepared_by=_CONDITION)
        may_stop = operator == "||" or (may_stop and operator == "&&")
        is_tested = operator == "||" or (is_tested and operator == "&&")
        before = {**local, **command.variables}
        found = _one_command(line, command, local, follow_words)
        if _is_tried_again(found, commands[at + 1 :]):
            command = command._replace(prepared_by="the second try after `||`")
            found = found._replace(prepared_by=command.prepared_by, is_conditional=True)
        if found.launcher:
            return found._replace(is_conditional=found.is_conditional or is_tested or open_branches > 0)
        may_be_unset = may_be_unset or (may_stop and before != {**local, **command.variables})
        if (found.prepared_by and not found.program) or (may_be_unset and operator == "||"):
            command = command._replace(prepared_by=found.prepared_by or _CONDITION)
        last = max(found._replace(is_conditional=is_tested or open_branches > 0), last, key=_likeness_to_a_job)
        if name not in _HARMLESS or operator == "|" or "/etc/" in text:
            may_stop = True
            command = command._replace(preceded_by="an earlier command")
        opening = next((word for word in line.split() if word not in ("then", "else", "do")), "")
        open_branches += (opening in _BRANCHING) - (opening in ("fi", "done", "esac"))
        is_tested = is_tested or name in ("[", "[[", "test")
        command = command._replace(
            folder=found.folder if name in ("cd", "pushd", "popd") else command.folder,
            has_new_files=command.has_new_files or writes or name not in _HARMLESS | _ACTIVATING,
        )
    return last._replace(prepared_by=last.prepared_by or command.prepared_by)


def _is_tried_again(found: Command, later: list[tuple[str, str, bool]]) -> bool:
    """As in `torchrun t.py || NCCL_IB_DISABLE=1 torchrun t.py`, where the first may fail and the job still run."""
    program = found.script or found.python or (found.spread and found.program)
    fallbacks = dropwhile(lambda each: each[0] != "||", later)
    return bool(program) and any(word.lstrip("({") == program for _, line, _ in fallbacks for word in line.split())


def _likeness_to_a_job(command: Command) -> tuple[bool, bool]:
    return bool(command.python or command.moved_by or command.program in ("vllm", "sglang")), bool(command.spread)


def _one_command(line: str, command: Command, local: dict[str, str], follow_words: Follow) -> Command:
    """What the command exports goes into `command.variables`, and what it only assigns into `local`."""
    exported = command.variables
    visible = {**local, **exported}
    whole = shell.words(line, visible, assigning=True)
    count = next((at for at, word in enumerate(whole) if not re.match(ASSIGNMENT, word)), len(whole))
    first, arguments = whole[count] if count < len(whole) else "", whole[count + 1 :]
    assigned = assignments(whole if first == "export" else whole[:count])
    keyword = first[0] if first.startswith(("(", "{")) else first
    if (keyword in _UNFOLLOWED and arguments[:1] != ["run"]) or _exports_unseen(first, arguments):
        folder = UNKNOWN if first in ("pushd", "popd") else command.folder
        return command._replace(prepared_by=f"the shell's `{keyword}`", folder=folder)
    if first == "export":
        exported.update({name: local[name] for name in whole if name in local}, **assigned)
    elif first == "unset":
        for name in arguments:
            exported.pop(name, None)
            local.pop(name, None)
    elif first == "cd":
        is_plain = len(arguments) == 1 and not arguments[0].startswith("-")
        command = command._replace(folder=command.locate(arguments[0]) if is_plain else UNKNOWN)
        if "PWD" in exported:
            exported["PWD"] = os.path.join(exported["PWD"], arguments[0]) if is_plain else UNKNOWN
            exported["PWD"] = command.folder if command.folder.startswith("/") else exported["PWD"]
    elif not first:
        for name, value in assigned.items():
            (exported if name in exported else local)[name] = value
    else:
        words = shell.words(line, visible)
        start = next((at for at, word in enumerate(words) if word == first), count)
        command = follow_words(words[start:], command._replace(variables={**exported, **assigned}))
    if any(UNKNOWN in value and not name.startswith("SLURM_") for name, value in assigned.items()):
        return command._replace(prepared_by=command.prepared_by or SUBSTITUTION)
    return command


def _exports_unseen(first: str, arguments: list[str]) -> bool:
    """As `set -a`, `export -n NAME`, `printf -v NAME` and `export $(cat .env)` do."""
    if first == "printf":
        return "".join(arguments[:1]).startswith("-v")
    if first == "set":
        return any(re.fullmatch(r"-[b-z]*a[a-z]*|allexport", word) for word in arguments)
    return first in ("export", "unset") and any(word.startswith((UNKNOWN, "-n")) for word in arguments)
