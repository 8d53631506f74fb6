"""`deepspeed`, as launcher/runner.py reads its options, its hostfile and .deepspeed_env."""

from __future__ import annotations

import re
from collections.abc import Iterator

from preflight.facts.job import Job, Start
from preflight.facts.launch import Mistake
from preflight.facts.location import Location, location_of, locations
from preflight.job import tables, torchrun
from preflight.job.command import Command, Files, launcher_options
from preflight.job.config_file import line_of
from preflight.job.scheduler import allocated_nodes, slurm_step
from preflight.job.values import number, positive
from preflight.syntax.words import UNKNOWN

# Of the libraries' variables, deepspeed takes only NCCL's and UCX's through ssh.
_LEFT_BEHIND = ("GLOO_", "TORCH_", "FI_")
_MOST_SLOTS = 1024
_HOSTFILE = "/job/hostfile"
_ADD_A_HOSTFILE = "Pass --hostfile, with a line such as `node1 slots=8` for each node."
_REFUSES = "deepspeed will refuse its options"

# each host's GPUs by number; None where they are all that it has
Hosts = dict[str, "list[str] | None"]


def read(command: Command, files: Files) -> Job:
    options, is_whole, script = launcher_options(command, tables.DEEPSPEED)
    text = command.read(options.get("hostfile", _HOSTFILE), files)
    is_filtered = any(options.get(name) for name in ("include", "exclude"))
    is_settled = is_whole and not any(UNKNOWN in options.get(name, "") for name in ("include", "exclude", "num-nodes"))
    listed: Hosts = {"localhost": None} if text is False else {} if text is True else _hostfile(text)
    hosts = _chosen(listed, options) if is_settled else {}
    nodes = positive(options.get("num-nodes")) or len(hosts)
    nodes = min(nodes, len(hosts)) if hosts and text else nodes
    is_over_ssh = "no-ssh" not in options and (nodes > 1 or "force-multi" in options)

    name = files("/proc/sys/kernel/hostname") if is_over_ssh and hosts else False
    own_names = {"localhost", command.variables.get("SLURMD_NODENAME"), str(name).strip().partition(".")[0]}
    own = next((host for host in list(hosts)[:nodes] if host.partition(".")[0] in own_names), None)
    rank = number(options.get("node-rank")) if "no-ssh" in options else None if is_over_ssh or not nodes else 0
    here = own or next(iter(list(hosts)[rank or 0 :]), "")
    ranks, slots = positive(options.get("num-gpus")), hosts.get(here)
    if is_over_ssh and options.get("launcher", "pdsh") == "pdsh":
        _forward(command, files)
    # deepspeed sets the variable anew, and keeps the inherited one only where nothing else chooses.
    if text is not False or ranks or is_filtered or UNKNOWN in options.get("num-gpus", ""):
        command.variables.pop("CUDA_VISIBLE_DEVICES", None)
    if slots and not ranks and is_filtered:
        command.variables["CUDA_VISIBLE_DEVICES"] = ",".join(slots)

    port = number(options.get("master-port", str(torchrun.STATIC_PORT)))
    address = "127.0.0.1" if text is False and nodes == 1 else torchrun.host(options.get("master-addr"))
    is_counted = ranks or slots or (text is False and not is_filtered and "num-gpus" not in options)
    is_guess = {
        "master": is_over_ssh or not (nodes and is_whole and (address or nodes == 1)),
        "nodes": not nodes or "elastic-training" in options,
        "ranks": not (is_counted and is_whole) or (is_over_ssh and not ranks and not own),
    }
    return Job(
        "deepspeed",
        nodes or 1,
        str(ranks or len(slots or ()) or "auto"),
        node_rank=rank,
        guessed=tuple(name for name, is_so in is_guess.items() if is_so),
        rendezvous="static",
        master_addr=address or ("127.0.0.1" if nodes == 1 else None),
        master_port=port if port and 0 < port < 65536 else None,
        entry_script=script,
        world_size=_world(list(hosts.values())[:nodes], ranks) if nodes > 1 and is_whole else None,
        mistakes=tuple(_mistakes(options, text, listed, command)) if is_settled else (),
        written=locations(
            nnodes=options.get("num-nodes"),
            nproc_per_node=options.get("num-gpus") or options.get("include") or _entry(here, text, options, command),
            node_rank=options.get("node-rank"),
            master_addr=options.get("master-addr"),
            master_port=options.get("master-port"),
        ),
        hosts=tuple(hosts)[:nodes] if nodes > 1 else (),
        start=started_with(options.get("launcher", "pdsh")) if is_over_ssh else Start(),
        spread_by="" if "no-ssh" in options else "deepspeed",
        moved_by="deepspeed" if is_over_ssh and hosts and not own else "",
        prepared_by="deepspeed's ssh" if is_over_ssh else "",
        gpus=1 if ranks and command.variables.get("DS_ACCELERATOR", "cuda") == "cuda" else None,
    )


def started_with(launcher: str) -> Start:
    """What deepspeed looks for on PATH before it starts other nodes (launcher/multinode_runner.py)."""
    programs = {"pdsh": "pdsh", "openmpi": "ompi_info", "mpich": "mpirun", "impi": "mpirun", "slurm": "sinfo"}
    return Start(helpers=(programs[launcher],) if launcher in programs else (), adds_folder=True)


def _entry(host: str, text: str | bool, options: dict[str, str], command: Command) -> Location | None:
    lines = enumerate(text.split("\n") if isinstance(text, str) else (), 1)
    line = next((at for at, entry in lines if entry.split()[:1] == [host]), None)
    path = command.locate(options.get("hostfile", _HOSTFILE))
    return line_of(text, path, line)._replace(key=f"{host} slots=") if line and isinstance(text, str) else None


def _world(slots: list[list[str] | None], ranks: int | None) -> int | None:
    counts = [ranks or len(each or ()) for each in slots]
    return sum(counts) if counts and all(counts) else None


def _mistakes(options: dict[str, str], text: str | bool, listed: Hosts, command: Command) -> Iterator[Mistake]:
    filters = [name for name in ("include", "exclude") if options.get(name)]
    counts = [name for name in ("num-nodes", "num-gpus") if positive(options.get(name))]
    nodes, at = positive(options.get("num-nodes")) or 0, location_of(options.get("num-nodes"))
    is_on_each_node = "no-ssh" in options or command.spread or slurm_step(command.variables) is not None
    if filters and len(filters + counts) > 1:
        observed = (
            " and ".join(f"--{name.replace('-', '_')}" for name in (filters + counts)[:2]) + " exclude each other"
        )
        yield Mistake(_REFUSES, observed, "Keep one of them.", location_of(options[filters[0]]))
    elif text is False and nodes > 1:
        yield Mistake(_REFUSES, f"--num_nodes={nodes}, and there is no hostfile", _ADD_A_HOSTFILE, at)
    elif text is False and (allocated := allocated_nodes(command.variables) or 1) > 1 and not is_on_each_node:
        observed = f"Slurm gives the job {allocated} nodes, and deepspeed has no hostfile"
        yield Mistake("deepspeed will not join the job's nodes", observed, _ADD_A_HOSTFILE, None, False)
    elif isinstance(text, str) and (line := _bad_line(text)):
        where = line_of(text, command.locate(options.get("hostfile", _HOSTFILE)), line)
        fix = "Name each node once, as in `node1 slots=8`."
        yield Mistake("deepspeed will refuse its hostfile", f"line {where.line} of {where.file}", fix, where)
    elif listed and filters and (lacking := _not_listed(options[filters[0]], listed)):
        fix = "Write the hosts and their slots as the hostfile does; without one, the host is localhost."
        yield Mistake(_REFUSES, f"--{filters[0]} names {lacking}", fix, location_of(options[filters[0]]))
    elif listed and nodes > len(listed):
        observed = f"--num_nodes={nodes}, and its hostfile has {len(listed)}"
        yield Mistake("deepspeed will use fewer nodes than it is told to", observed, "List them all.", at, False)


def _bad_line(text: str) -> int | None:
    seen = set()
    for at, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            if not re.match(r"\S+\s+slots=[0-9]", line) or line.split()[0] in seen:
                return at
            seen.add(line.split()[0])
    return None


def _not_listed(written: str, listed: Hosts) -> str:
    for host, _, slots in (entry.partition(":") for entry in written.split("@")):
        if host not in listed:
            return "a host that deepspeed was not given"
        if extra := [slot for slot in re.findall(r"[0-9]{1,4}", slots) if slot not in (listed[host] or [slot])]:
            return f"slot {extra[0]}, which its host does not have"
    return ""


def _hostfile(text: str) -> Hosts:
    """No hosts, if deepspeed would refuse the file."""
    lines = [line.strip() for line in text.splitlines()]
    entries = [re.match(r"(\S+)\s+slots=([0-9]{1,4})", line) for line in lines if line and not line.startswith("#")]
    slots = [str(slot) for slot in range(_MOST_SLOTS)]
    return {entry[1]: slots[: int(entry[2])] for entry in entries if entry} if all(entries) else {}


def _chosen(hosts: Hosts, options: dict[str, str]) -> Hosts:
    """After --include or --exclude, which are such as `n0@n1:0,2`."""
    written = options.get("include") or options.get("exclude")
    if not written:
        return hosts
    entries = (entry.partition(":") for entry in written.split("@"))
    named: Hosts = {host: re.findall(r"[0-9]+", slots) or None for host, _, slots in entries}
    if options.get("include"):
        return {host: named[host] or hosts.get(host) for host in (hosts or named) if host in named}
    left = {host: slots for host, slots in hosts.items() if host not in named or named[host]}
    return {host: slots and [n for n in slots if n not in (named.get(host) or ())] for host, slots in left.items()}


def _forward(command: Command, files: Files) -> None:
    variables, name = command.variables, command.variables.get("DS_ENV_FILE", ".deepspeed_env")
    texts = [command.read(path, files) for path in (f"~/{name}", name)]
    for each in [each for each in variables if each.startswith(_LEFT_BEHIND)]:
        del variables[each]
    for text in texts:
        entries = (line.partition("=") for line in (text if isinstance(text, str) else "").splitlines())
        variables.update({key.strip(): value.strip().strip("\"'") for key, has_value, value in entries if has_value})
