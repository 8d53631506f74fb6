"""Hands the job those workers that reached its port while preflight held it.

Up to 2.4, torch gives up if its connection to the store is closed, and one process cannot give a connection to
another's listener. So a child passes the bytes on, for as long as those connections last.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import signal
import socket
from collections.abc import Sequence

from preflight.cluster.targets import unmapped

# The job may handle these and go on.
_JOBS_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_RETRY_SECONDS = 0.1


def hand_over(workers: Sequence[socket.socket]) -> None:
    job = os.getpid()
    if not workers or os.fork():
        return
    try:
        # Collecting an old object would close a descriptor whose number is in use again.
        gc.freeze()
        for number in _JOBS_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        kept = sorted(worker.fileno() for worker in workers)
        for below, above in zip([-1, *kept], [*kept, max(map(int, os.listdir("/proc/self/fd"))) + 1]):
            if above > below + 1:
                os.closerange(below + 1, above)
        gc.enable()
        asyncio.run(_relay_all(workers, job))
    finally:
        os._exit(0)


async def _relay_all(workers: Sequence[socket.socket], job: int) -> None:
    await asyncio.gather(*(_relay(worker, job) for worker in workers), return_exceptions=True)


async def _relay(worker: socket.socket, job: int) -> None:
    address, port, *_ = worker.getsockname()
    from_worker, to_worker = await asyncio.open_connection(sock=worker)
    with contextlib.closing(to_worker):
        while os.getppid() == job and not from_worker.at_eof():
            try:
                from_store, to_store = await asyncio.open_connection(unmapped(address), port)
            except OSError:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            with contextlib.closing(to_store):
                # On a port in the ephemeral range, a socket can connect to itself.
                if to_store.get_extra_info("sockname") != to_store.get_extra_info("peername"):
                    await asyncio.gather(_copy(from_worker, to_store), _copy(from_store, to_worker))
                    return


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        with contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
        await writer.wait_closed()
