"""One round of keeping a node: recall, judge, drain or resume, remember."""

from __future__ import annotations

from collections.abc import Callable

from preflight.facts.snapshot import Snapshot
from preflight.findings.results import Report
from preflight.health import memory
from preflight.health.draining import PASSES_TO_RESUME, Rules
from preflight.health.reason import Reason, describe_loss, reason_for
from preflight.health.scheduler import Scheduler
from preflight.health.state import Drain, State, Store


class Keeper:
    def __init__(self, rules: Rules, store: Store, scheduler: Scheduler, log: Callable[[str], None]) -> None:
        self._rules, self._store, self._scheduler, self._log = rules, store, scheduler, log
        # known before the scheduler is told, so that it stands whatever happens then
        self.refuses_jobs = False

    def settle(self, snapshot: Snapshot, judge: Callable[[Snapshot], Report], may_resume: bool) -> Report:
        acts = self._rules.acts
        state = memory.brought_up_to(self._store.load(), snapshot)
        if acts and (state.drain or may_resume):
            state = self._reconciled(state, snapshot)

        report, held = memory.with_events_held(judge(memory.recalled(snapshot, state)), state, self._rules)
        # An event seen in the shadow mode must not drain the node weeks later.
        state = held if acts else state
        found = self._rules.faults(report)
        self.refuses_jobs = acts and bool(found)
        hardware = memory.hardware(snapshot, state.history)
        if not found and all(each.status == "pass" for each in report.results if each.id in self._rules.losses):
            # What a healthy node has is what it must not lose.
            state = state._replace(history=hardware)

        if found:
            reason = reason_for(found, self._rules.losses, describe_loss(state.history, hardware))
            if acts:
                state = state._replace(drain=self._drain(reason, state.drain))
            else:
                self._log(f"would drain: {reason}")
        elif state.drain and not state.drain.is_taken_over and acts and may_resume:
            state = state._replace(drain=self._count_pass(report, state, state.drain))
        self._store.save(state, insists=self.refuses_jobs)
        return report

    def _reconciled(self, state: State, snapshot: Snapshot) -> State:
        """With what has been done to the node since the last run."""
        node = self._scheduler.standing(state.drain)
        if node and node.ours:
            state = memory.restored(state, node.ours, node.has_rebooted, self._rules)
        drain = state.drain
        if not (node and drain):
            return state
        if node.ours or node.theirs is not None:
            return state._replace(drain=drain._replace(may_lapse=node.may_lapse, is_taken_over=not node.ours))
        forgiven = memory.brought_up_to(memory.forgiven(state, snapshot), snapshot)
        # Forgiveness that cannot be saved would be granted anew at every run, for new faults too.
        if not (drain.may_lapse or node.may_lapse) and self._store.save(forgiven):
            self._log("an administrator has resumed the node, so its earlier faults are forgotten")
            return forgiven
        return state._replace(drain=None)

    def _drain(self, reason: Reason, earlier: Drain | None) -> Drain | None:
        node = self._scheduler.standing(earlier)
        checks = tuple(dict.fromkeys((*(earlier.checks if earlier else ()), *reason.checks)))
        if node and node.theirs is not None:
            self._log(f"left alone, since it is already out of service: {node.theirs}")
        # Without an answer, the reason that would be replaced may be an administrator's.
        elif node and (node.ours == reason or self._scheduler.drain(reason)):
            if node.ours != reason:
                self._log(f"drained: {reason}")
            return Drain(str(reason), checks, may_lapse=node.may_lapse)
        else:
            self._log(f"could not drain: {reason}")
            if self._scheduler.own_reason:
                return Drain(self._scheduler.own_reason, checks, may_lapse=True)
        return earlier and earlier._replace(checks=checks, passes=0)

    def _count_pass(self, report: Report, state: State, drain: Drain) -> Drain | None:
        """One more run without a fault."""
        is_clean = self._rules.are_in_order(drain.checks, report)
        is_kept = self._store.save(state)
        node = self._scheduler.standing(drain)
        if not (node and node.ours):
            return drain._replace(passes=drain.passes if is_clean else 0)
        # Where the disk cannot keep the count, the scheduler does.
        is_in_reason = not is_kept or node.ours.passes is not None
        so_far = (node.ours.passes or 0) if is_in_reason else drain.passes
        passes = min(so_far + 1, PASSES_TO_RESUME) if is_clean else 0
        if passes == PASSES_TO_RESUME and node.waits_for:
            self._log(f"in order again, and will be resumed after {node.waits_for}")
        elif passes == PASSES_TO_RESUME and self._scheduler.resume(node):
            self._log(f"resumed: {', '.join(drain.checks)} passed {PASSES_TO_RESUME} times running")
            return None
        elif is_in_reason and passes != so_far:
            self._scheduler.drain(node.ours._replace(passes=passes))
        return drain._replace(passes=passes)
