"""A real all-reduce through the job's own torch, in child processes."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from preflight.cluster.messages import Reduce, Reduced

# Runs under the job's Python, which need not have preflight. The kernel ends it if preflight is killed.
_PROGRAM = """
import sys
sys.path[:] = filter(None, sys.path)
import ctypes, signal, time
ctypes.CDLL(None).prctl(1, ctypes.c_ulong(signal.SIGKILL))  # PR_SET_PDEATHSIG
master, port, rank, world, gpu, seconds = sys.argv[1], *map(int, sys.argv[2:])
signal.alarm(seconds)
import torch, torch.distributed as dist
device = torch.device("cpu" if gpu < 0 else f"cuda:{gpu}")
if gpu >= 0:
    torch.cuda.set_device(device)
address = f"[{master}]" if ":" in master else master
dist.init_process_group("gloo" if gpu < 0 else "nccl", f"tcp://{address}:{port}", rank=rank, world_size=world)
values = torch.empty(1 << (20 if gpu < 0 else 24), dtype=torch.int32, device=device)
times = []
for _ in range(5):
    values.fill_(rank + 1)[0].item()
    start = time.perf_counter()
    dist.all_reduce(values)
    values[0].item()
    times.append(time.perf_counter() - start)
    if not bool((values == world * (world + 1) // 2).all()):
        sys.exit("Error: the sum is wrong")
print("\\npreflight gigabits", 64 * values.numel() * (world - 1) / world / min(times) / 1e9, flush=True)
dist.barrier()
dist.destroy_process_group()
"""
_LOGGING = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET"}
_LAUNCHERS_OWN = ("NCCL_DEBUG_FILE", "TORCHELASTIC_USE_AGENT_STORE")


class Reducer(NamedTuple):
    python: str
    variables: Mapping[str, str]
    # one for each GPU, or one
    processes: int

    async def run(self, order: Reduce) -> Reduced:
        ranks = range(self.processes if order.on_gpus else 1)
        outcomes = await asyncio.gather(*(self._rank(order, local) for local in ranks))
        return next((outcome for outcome in outcomes if outcome.error), outcomes[0])

    async def _rank(self, order: Reduce, local: int) -> Reduced:
        numbers = (order.port, order.first_rank + local, order.world_size, local if order.on_gpus else -1)
        variables = {name: value for name, value in self.variables.items() if name not in _LAUNCHERS_OWN}
        try:
            process = await asyncio.create_subprocess_exec(
                *(self.python, "-c", _PROGRAM, order.master, *map(str, numbers), str(int(order.seconds) + 2)),
                env={**variables, **_LOGGING},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
            )
        except (OSError, ValueError) as error:
            return Reduced(f"cannot start {self.python}: {error}")
        try:
            output, _ = await asyncio.wait_for(process.communicate(), order.seconds)
        except asyncio.TimeoutError:
            return Reduced(f"no result within {order.seconds:g} s")
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError, asyncio.TimeoutError):
                    process.kill()
                    await asyncio.wait_for(process.wait(), 1)
        return read_outcome(output.decode(errors="replace"), order.on_gpus)


def read_outcome(log: str, on_gpus: bool) -> Reduced:
    network = re.search(r"NCCL INFO Using network ([^\n]+)", log)
    transport = (network[1].strip() if network else "") if on_gpus else "gloo"
    if rate := re.search(r"^preflight gigabits ([0-9.e+-]+)$", log, re.MULTILINE):
        return Reduced("", transport, float(rate[1]))
    lines = re.findall(r"NCCL WARN .*", log)[:1] or re.findall(r".*Error.*", log)[-1:] or log.strip().split("\n")[-1:]
    return Reduced(lines[0].strip()[:300] or "it ended without a word", transport)
