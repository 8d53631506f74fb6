"""What a real all-reduce shows, which TCP probes cannot."""

from __future__ import annotations

from collections.abc import Iterable

from preflight.facts.cluster import Cluster, Trial
from preflight.findings import Finding, fail, ok, skip, unknown, warn
from preflight.findings.check import check
from preflight.findings.stock_advice import stock_advice
from preflight.job.hostlist import compress
from preflight.text import listed

from .._shared import doubt_among, joined, names_of

_AFTER = ("cluster.paths", "cluster.names")
_READ_THE_LOG = stock_advice("nccl log")
# Neighbouring pairs differ by less than this on a sound fabric, even with other traffic on it.
_SLOW_SHARE = 1 / 3


def _singled_out(pairs: list[Trial], bad: Iterable[Trial]) -> set[int]:
    """The members that were in no good pair, or else both ends of each bad one."""
    bad = list(bad)
    in_bad = {member for trial in bad for member in trial.members}
    return in_bad - {member for trial in pairs if trial not in bad for member in trial.members} or in_bad


@check("cluster.all_reduce", blame="node", guests_see="job", after=_AFTER)
def all_reduce(cluster: Cluster) -> Finding:
    """With `--deep`: an all-reduce through the job's own torch gives the right sum.

    It runs on all nodes, with NCCL on the GPUs or else with Gloo, and then between neighbours, which singles out
    a node that hangs or miscounts.

    Why a failure is certain: the job's own torch failed, with the job's settings. Under `run`, only a wrong sum or
    an error from NCCL itself fails. A time-out, or a trial that could not start, may be a busy node and warns.
    """
    if not cluster.trials:
        return unknown(cluster.untried) if cluster.untried else skip("only with --deep")
    whole, *pairs = cluster.trials
    failed = [trial for trial in cluster.trials if trial.error]
    if not failed:
        return ok(f"verified over {listed(sorted(set(whole.transports)))} at {whole.gigabits:.3g} Gb/s")
    failed_pairs = [trial for trial in pairs if trial.error]
    is_sure = any("the sum is wrong" in trial.error or "NCCL WARN" in trial.error for trial in failed)
    finding = fail(
        "a real all-reduce fails",
        joined(f"{compress(names_of(cluster, trial.members))}: {trial.error}" for trial in failed_pairs or failed),
        fixes=[_READ_THE_LOG],
    ).on(names_of(cluster, _singled_out(pairs, failed_pairs) if failed_pairs else whole.members))
    return finding.unless(doubt_among(cluster.members)).unless(
        cluster.launching and not is_sure and "the job itself may get further than this trial"
    )


@check("cluster.bandwidth", blame="node", guests_see="job", after=["cluster.all_reduce"])
def bandwidth(cluster: Cluster) -> Finding:
    """With `--deep`: no pair of neighbours is three times slower than the fastest.

    A node that is slow with both its neighbours is named alone. It takes three nodes to compare.
    """
    pairs = [trial for trial in cluster.trials[1:] if trial.gigabits]
    if not pairs:
        return skip("only with --deep, on three nodes or more")
    best = max(trial.gigabits or 0 for trial in pairs)
    slow = [trial for trial in pairs if (trial.gigabits or 0) < _SLOW_SHARE * best]
    if not slow:
        return ok(f"{min(trial.gigabits or 0 for trial in pairs):.3g} to {best:.3g} Gb/s between neighbours")
    return warn(
        "a slow node will hold back every collective",
        joined(f"{compress(names_of(cluster, trial.members))}: {trial.gigabits:.3g} Gb/s" for trial in slow),
        f"about {best:.3g} Gb/s, like the fastest pair",
        fixes=[stock_advice("links")],
    ).on(names_of(cluster, _singled_out(pairs, slow)))
