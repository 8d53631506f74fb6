"""Everything known of one node at one moment."""

from __future__ import annotations

from typing import Any, NoReturn

from preflight.facts.job import Job
from preflight.facts.site import Policy


class Snapshot:
    """Beside these three, it has each probe's fact under its name. `snapshot_of` makes one that lacks none."""

    time: float
    job: Job
    policy: Policy

    def __init__(self, **facts: Any) -> None:
        vars(self).update(facts)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"no fact is called {name}")

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a snapshot does not change")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and vars(self) == vars(other)

    def _asdict(self) -> dict[str, Any]:
        return dict(vars(self))

    def _replace(self, **facts: Any) -> Snapshot:
        for name in facts:
            getattr(self, name)
        return Snapshot(**vars(self) | facts)
