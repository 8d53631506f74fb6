"""What a check is, and what it returns. All that the rest of preflight needs to know of one stands on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from preflight.facts.location import Location, location_of
from preflight.findings.fixes import Fix

# The order of a report. Any other family comes after these.
FAMILIES = "shm hugepages limits net rdma nccl ucx gpu cuda torch launch program node cluster".split()


class Finding(NamedTuple):
    status: str
    summary: str
    observed: str = ""
    expected: str = ""
    fixes: tuple[Fix, ...] = ()
    # overrides the check's own
    blame: str | None = None
    # a `fail` that was lowered to `warn`; it still explains away the checks that come after it
    softened: bool = False
    # the nodes at fault, for a check that looks at several
    nodes: tuple[str, ...] | None = None
    # a softened one about hardware that the job may not use, which so explains no failure away
    may_be_unused: bool = False
    # why it was softened, where the user is told
    doubt: str = ""
    # it rests on none of its check's premises, and explains no later check away
    stands_alone: bool = False
    location: Location | None = None

    def at(self, where: object) -> Finding:
        """At a location, or where a word of a file stands. Without it, the engine goes by the first fix."""
        return self._replace(location=location_of(where))

    def on(self, nodes: Iterable[str]) -> Finding:
        return self._replace(nodes=tuple(nodes))

    def unless(self, doubt: str | bool | None) -> Finding:
        """Lower a `fail` to `warn` if there is a doubt. One given as text is told to the user."""
        if self.status != "fail" or not doubt:
            return self
        lowered = self._replace(status="warn", softened=True)
        return lowered if doubt is True else lowered._replace(summary=not_certain(self.summary, doubt), doubt=doubt)

    def unless_unused(self, doubt: str | bool | None) -> Finding:
        """As `unless`, for a doubt whether the job uses the faulty part at all."""
        return self.unless(doubt)._replace(may_be_unused=True) if doubt and self.status == "fail" else self


def not_certain(summary: str, doubt: str) -> str:
    return f"{summary} (not certain: {doubt})"


def _listed(fixes: Iterable[Fix]) -> tuple[Fix, ...]:
    """A plugin may give a lone fix."""
    return (fixes,) if isinstance(fixes, str) or hasattr(fixes, "_fields") else tuple(fixes)  # type: ignore[return-value]


def fail(summary: str, observed: str, expected: str = "", *, fixes: Iterable[Fix], blame: str | None = None) -> Finding:
    return Finding("fail", summary, observed, expected, _listed(fixes), blame)


def warn(summary: str, observed: str, expected: str = "", *, fixes: Iterable[Fix], blame: str | None = None) -> Finding:
    return Finding("warn", summary, observed, expected, _listed(fixes), blame)


def ok(summary: str) -> Finding:
    return Finding("pass", summary)


def skip(reason: str) -> Finding:
    return Finding("skip", reason)


def unknown(reason: str) -> Finding:
    return Finding("unknown", reason)


# Blames that depend on where preflight runs: the container if there is one, else the second.
CONTAINER_OR_NODE = "container|node"
CONTAINER_OR_JOB = "container|job"


class Check(NamedTuple):
    id: str
    function: Callable[..., Finding]
    blame: str
    docstring: str
    # The checks whose failure would explain this one's, so that it is skipped.
    after: Sequence[str] = ()
    # Premises from `predict.premises`. Where one is in doubt, a `fail` becomes a `warn`.
    assumes: Sequence[str] = ()
    # Whether a failure takes the node out of service, unless the site's policy says otherwise. It is for hardware
    # alone: nothing that a user or one file server could cause on every node at once.
    drains: bool = False
    # It tells of something that happened, and so holds a node until a reboot or an administrator's resume.
    is_event: bool = False
    # It misses hardware that the node once had, which the reason for a drain then names.
    is_loss: bool = False
    # It means nothing without a job, so the Slurm commands leave it out.
    needs_a_job: bool = False
    # Each task that has GPUs of its own runs it, and not only the node's first.
    is_per_task: bool = False
    # "step" or "line", if the Slurm step or the launch line alone decides it. One task then prints it for all.
    decided_by: str = ""
    # It asks what the node has, not what share of it a container gets, so it is put to the host.
    asks_the_host: bool = False
    # The CONTAINER_SETTINGS that it rests on. Where one has to be assumed, it neither fails nor passes.
    rests_on: Sequence[str] = ()
    # It fails even where it is not known which machine will run the container.
    holds_on_any_host: bool = False
    # Its verdict may change with a container's network, so that other networks are tried for the fix.
    per_network: bool = False
    # What it finds may have been meant, so the corrected command leaves that as it is.
    may_be_deliberate: bool = False
    # The differences from the host that go with its finding, if not just the one named as the check is.
    shows: Sequence[str] = ()
    # It predicts a blocked path between nodes, so a test of the paths replaces it.
    predicts_paths: bool = False
    # What a guest without proof is told of a check between nodes: "all", the "summary" or only the "status" of how
    # it fared with the host, or the summary for the whole "job".
    guests_see: str = "summary"

    @property
    def family(self) -> str:
        return self.id.partition(".")[0]

    @property
    def page(self) -> str:
        """The docstring, unindented. Its first line is the check's title."""
        return "\n".join(line.removeprefix("    ") for line in self.docstring.strip().split("\n"))


def check(id: str, *, blame: str, **traits: Any) -> Callable[[Callable[..., Finding]], Check]:
    """Declares a check. `traits` are the other fields of `Check`."""
    return lambda function: Check(id, function, blame, function.__doc__ or id, **traits)
