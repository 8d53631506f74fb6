"""Names, paths and ports. It connects only where the job or the user points, and sends nothing."""

from __future__ import annotations

import errno
import os
import socket
import time

from preflight.facts import Absent, Fact
from preflight.facts.job import Job
from preflight.facts.network import Lookup, Loop, OwnName, Path, Port
from preflight.job.values import split_endpoint
from preflight.predict.addresses import family_of, is_link_local
from preflight.predict.gloo import Gloo
from preflight.predict.nccl_sockets import Sockets
from preflight.probes import CONTAINER, SECONDS, TRIED, Probing, probe

_OUTCOMES = {
    0: "open",
    errno.ECONNREFUSED: "refused",
    errno.EAGAIN: "filtered",
    errno.ETIMEDOUT: "filtered",
    errno.EHOSTUNREACH: "rejected",
    errno.EPERM: "filtered",
}
# The kernel answers its own connections at once; this allows for one SYN sent again.
_LOOP_SECONDS = 1.2
_BEST_FIRST = ("open", "refused", "filtered", "rejected", "no route")


def look_up(host: str) -> Lookup:
    try:
        # As bytes, since text would go through IDNA, which is slow to load and refuses odd names.
        entries = socket.getaddrinfo(os.fsencode(host), None, type=socket.SOCK_STREAM, flags=socket.AI_CANONNAME)
    except socket.gaierror as error:
        return Lookup((), error=str(error.strerror), temporary=error.errno == socket.EAI_AGAIN)
    return Lookup(tuple(dict.fromkeys(str(entry[4][0]) for entry in entries)), entries[0][3])


@probe("own_name", CONTAINER, child="host name")
def read_own_name(job: Job) -> OwnName:
    name, is_published = socket.gethostname(), job.nnodes > 1 and job.rendezvous == "c10d" and not job.local_addr
    lookup = look_up(name)
    bindable = next((ip for ip in lookup.ips if not _bind_error(ip, 0)), None)
    return OwnName(name, lookup, bindable, socket.getfqdn() if is_published else "")


def _bind_error(ip: str, port: int) -> int:
    try:
        with socket.socket(family_of(ip)) as trial:
            # As torch's store does. Without listen(), the trial is in nobody's way.
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((ip, port))
    except OSError as error:
        return error.errno or errno.EIO
    return 0


@probe("paths", TRIED, questions=lambda job: {each: each for each in (job.master, *job.reach) if each})
def try_path(endpoint: str, probing: Probing) -> Path:
    host, port = split_endpoint(endpoint) or (endpoint, 0)
    seconds = min(0.6 * (probing.timeout or SECONDS), probing.patience)
    deadline = time.monotonic() + seconds
    lookup = look_up(host)
    # A slow look-up must not leave so little time that an open port passes for a filtered one.
    share = max(deadline - time.monotonic(), seconds / 2) / max(1, len(lookup.ips))
    outcomes = []
    for ip in lookup.ips:
        outcomes.append(_connect(f"{ip}%{host.partition('%')[2]}" if "%" in host else ip, port or 0, share))
        if outcomes[-1] == "open":
            break
    return Path(min(outcomes, key=_BEST_FIRST.index, default="unresolvable"), lookup)


def _connect(ip: str, port: int, seconds: float) -> str:
    try:
        address = socket.getaddrinfo(ip.encode(), port, type=socket.SOCK_STREAM)[0][4]
        with socket.socket(family_of(ip)) as trial:
            trial.settimeout(seconds)
            return _OUTCOMES.get(trial.connect_ex(address), "no route")
    except OSError:
        return "no route"


@probe("nccl_loop", TRIED, child="software")
def try_nccls_address(sockets: Sockets, job: Job) -> Fact[Loop]:
    return _try_loop(sockets.bootstrap.ip if sockets.bootstrap else None, job)


@probe("gloo_loop", TRIED, child="host name")
def try_gloos_address(gloo: Gloo, job: Job) -> Fact[Loop]:
    return _try_loop(next(iter(gloo.ips), None), job)


def _try_loop(ip: str | None, job: Job) -> Fact[Loop]:
    """Without a job, preflight connects to nothing at all."""
    if job.nnodes == 1 and job.nproc_per_node in ("1", "auto") and "ranks" in job.guessed:
        return Absent("no job with several ranks was named")
    if ip is None or (is_link_local(ip) and ":" in ip):
        return Absent("the job has no address to listen on")
    with socket.socket(family_of(ip)) as listener:
        listener.bind((ip, 0))
        listener.listen()
        return Loop(ip, _connect(ip, listener.getsockname()[1], _LOOP_SECONDS))


@probe("ports", TRIED, questions=lambda job: {str(job.master_port): "master port"} if job.master_port else {})
def read_port(number: str) -> Port:
    port = int(number)
    # Where only the IPv6 wildcard is taken, the store falls back to this one.
    error = _bind_error("0.0.0.0", port)
    if not error:
        return Port(in_use=False)
    if error != errno.EADDRINUSE:
        raise OSError(error, f"port {port}: {os.strerror(error)}")
    return Port(in_use=True, holder=_holder(port))


def _holder(port: int) -> str:
    import psutil

    try:
        pids = [each.pid for each in psutil.net_connections("tcp") if each.pid and each.laddr[1:] == (port,)]
        return f"{psutil.Process(pids[0]).name()} (pid {pids[0]})" if pids else ""
    except (psutil.Error, OSError):
        return ""
