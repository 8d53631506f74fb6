"""The fabric, of which TCP probes show nothing."""

from __future__ import annotations

from preflight.facts.cluster import Cluster
from preflight.findings import Finding, fail, ok, skip, unknown
from preflight.findings.check import check
from preflight.findings.stock_advice import stock_advice
from preflight.text import listed

from .._shared import doubt_among, names_of

_READ_THE_LOG = stock_advice("nccl log")
_TCP = ("Socket", "gloo")


@check("cluster.rdma", blame="node", guests_see="job", after=["cluster.all_reduce"])
def rdma(cluster: Cluster) -> Finding:
    """RDMA or EFA carries traffic between the nodes.

    TCP proves nothing of either, so without `--deep` this is `unknown`, and the report says so. With it, this
    fails where NCCL was predicted to use the fabric and really chose TCP.

    Why a failure is certain: NCCL itself logged `Using network Socket`, in the job's torch with the job's settings.
    """
    predicted = [member.aspects.get("nccl.transport", "Socket") for member in cluster.members]
    if len(predicted) < 2 or set(predicted) == {"Socket"}:
        return skip("the job uses no RDMA between nodes")
    chosen = cluster.trials[0].transports if cluster.trials else ()
    if not chosen or "gloo" in chosen or "" in chosen:
        return unknown("the RDMA paths are untested: TCP proves nothing of them, and --deep runs a real all-reduce")
    fallen = [at for at, name in enumerate(chosen) if name in _TCP and predicted[at] not in _TCP]
    if not fallen:
        return ok(f"NCCL chose {listed(sorted(set(chosen)))}")
    is_unexamined = all(predicted[at] == "Plugin" for at in fallen)
    return (
        fail(
            "NCCL has fallen back to TCP",
            f"it chose Socket, not {predicted[fallen[0]]}",
            fixes=[_READ_THE_LOG],
        )
        .on(names_of(cluster, fallen))
        .unless(is_unexamined and "the plugin may be for a network that these nodes lack")
        .unless(doubt_among(cluster.members))
    )
