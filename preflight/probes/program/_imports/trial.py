"""Runs the project's imports of installed packages in the job's Python. The project's own modules are not run."""

from __future__ import annotations

import ast
import signal
import subprocess
import tempfile
from collections.abc import Mapping

from preflight.facts import Fact, Failed
from preflight.facts.program import Imports, ImportTrial

# It notes each statement before it runs it, since an import may end the process.
_PROGRAM = """
import os, sys
notes, first, statements = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
del sys.argv[1:]
if sys.path[0] == "":
    sys.path[0] = first or os.getcwd()
def note(*words):
    os.write(notes, (ascii(words) + "\\n").encode())
for statement in statements:
    note(statement, "", "")
    try:
        exec(statement, {})
    except BaseException as error:
        while error.__cause__:
            error = error.__cause__
        names, trace = [""], error.__traceback__
        while trace:
            names, trace = names + [trace.tb_frame.f_globals.get("__name__") or ""], trace.tb_next
        names = [name.partition(".")[0] for name in names if not name.startswith(("importlib", "__main__", "ctypes"))]
        note(statement, "%s: %s" % (type(error).__name__, " ".join(str(error).split())[:500]), names[-1])
        os._exit(0)
note("", "", "")
os._exit(0)
"""
_CRASHES = (signal.SIGSEGV, signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE)


def run_statements(imports: Imports, first: str, folder: str, variables: Mapping[str, str]) -> Fact[ImportTrial]:
    with tempfile.TemporaryFile("w+") as notes:
        command = [imports.python, "-c", _PROGRAM, str(notes.fileno()), first, *imports.statements]
        status = subprocess.call(command, cwd=folder or None, env=variables, pass_fds=[notes.fileno()])
        notes.seek(0)
        lines = notes.read().splitlines()
    trial = ImportTrial(len(imports.statements), *(ast.literal_eval(lines[-1]) if lines else ()))
    if lines and (trial.error or not trial.statement):
        return trial
    if lines and -status in _CRASHES:
        return trial._replace(error=f"Python crashed: {signal.strsignal(-status)}")
    return Failed(f"the job's Python ended with status {status} before it had imported everything")
