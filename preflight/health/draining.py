"""Which findings take a node out of service, and when it comes back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from preflight.health.slurm.controller import Controller, NodeState
from preflight.health.state import Drain
from preflight.runner.results import Report, Result
from preflight.text import printable

# Hardware alone: nothing that a user or one file server could cause on every node at once.
DRAINING = frozenset(
    """
    gpu.driver gpu.lost gpu.recovery gpu.ecc gpu.memory_repair gpu.slowdown gpu.fabric gpu.nvlink gpu.xid cuda.start
    gpu.expected rdma.expected node.expected node.baseline node.lost rdma.flaps rdma.errors node.kernel_log
    """.split()
)
PASSES_TO_RESUME = 3
_PREFIX = "preflight: "
_LONGEST_REASON = 200


def faults(report: Report, draining: Collection[str], opted_in: Collection[str]) -> list[Result]:
    """A check that the site opts in drains on a warning too, since several never do more than warn."""
    return [
        result
        for result in report.results
        if result.id in draining
        and result.blame == "node"
        and (result.status == "fail" or (result.status == "warn" and result.id in opted_in))
    ]


def reason_for(found: Sequence[Result]) -> str:
    more = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
    text = printable(f"{_PREFIX}{found[0].id}: {found[0].observed or found[0].summary}")
    # scontrol strips quotes from the ends, so the reason would not read back as it was set.
    return text.replace('"', "'")[:_LONGEST_REASON].rstrip(" '") + more


def is_ours(node: NodeState) -> bool:
    return node.reason.startswith(_PREFIX)


def drain(
    controller: Controller, found: Sequence[Result], earlier: Drain | None, log: Callable[[str], None]
) -> Drain | None:
    reason, node = reason_for(found), controller.state()
    if node and node.is_out and not is_ours(node):
        log(f"left alone, since it is already out of service: {node.reason}")
        return None
    checks = tuple(dict.fromkeys((*(earlier.checks if earlier else ()), *(result.id for result in found))))
    if node and node.is_out and earlier and node.reason == reason:
        return Drain(reason, checks)
    if not controller.drain(reason):
        return earlier and earlier._replace(passes=0)
    log(f"drained: {reason}")
    return Drain(reason, checks)


def count_pass(controller: Controller, report: Report, drain: Drain, log: Callable[[str], None]) -> Drain | None:
    """One more health check without a fault. What was not run or could not be seen starts the count again."""
    # A check that the site has withdrawn is skipped, but so is one whose rule was mistyped.
    is_withdrawn = not any(note.startswith("ignored") for note in report.notes)
    in_order = {
        each.id
        for each in report.results
        if each.status == "pass" or (each.status == "skip" and is_withdrawn and not each.caused_by)
    }
    is_clean = in_order >= set(drain.checks)
    drain = drain._replace(passes=drain.passes + 1 if is_clean else 0)
    node = controller.state() if drain.passes >= PASSES_TO_RESUME else None
    if node and is_ours(node) and controller.resume():
        log(f"resumed: {', '.join(drain.checks)} passed {PASSES_TO_RESUME} times running")
        return None
    return drain
