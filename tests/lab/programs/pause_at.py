"""Runs preflight, and stops it for a while just before one step of the meeting: STEP SECONDS ARGUMENT..."""

import os
import signal
import subprocess
import sys

from preflight.__main__ import main
from preflight.cluster import channel, paths

step, seconds = sys.argv.pop(1), sys.argv.pop(1)
pauses = [seconds]


def pause_before(owner, name, is_the_step):
    original = getattr(owner, name)

    def pausing(*arguments):
        if is_the_step(*arguments) and pauses:
            subprocess.Popen(["sh", "-c", f"sleep {pauses.pop()}; kill -CONT {os.getpid()}"])
            print("paused", flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)
        return original(*arguments)

    setattr(owner, name, pausing)


def is_of_the_kind(_, message):
    return (message if isinstance(message, bytes) else channel.pack(message)).startswith(f'{{"{step}"'.encode())


pause_before(channel.Channel, "send", is_of_the_kind)
pause_before(paths._Dial, "_converse", lambda *_: step == "dialling")
pause_before(paths.Listener, "_serve", lambda *_: step == "answering")
main()
