"""Hands a check or a prediction what its parameters name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from preflight.facts import Absent, Failed
from preflight.facts.cluster import Cluster
from preflight.facts.snapshot import Snapshot
from preflight.predict.registry import PREDICTIONS


class Resolver:
    """A parameter of type `T` gets only a value, one of `T | None` gets None for an absent fact, and one of
    `Fact[T]` gets whatever there is. A gap that a parameter cannot take becomes the function's own result.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        host: Snapshot | None = None,
        cluster: Cluster | None = None,
        baseline: Snapshot | None = None,
    ) -> None:
        self._values: dict[str, Any] = {
            **snapshot._asdict(),
            "host": host or Absent("no host's snapshot was given"),
            "baseline": baseline or Absent("no --baseline was given"),
            "cluster": cluster or Absent("no other node was met"),
        }
        self.crashes: list[str] = []

    def provide(self, name: str, value: object) -> None:
        self._values[name] = value

    def get(self, name: str) -> Any:
        if name not in self._values:
            if name not in PREDICTIONS:
                raise LookupError(f"no fact, prediction or probe is called {name}")
            self._values[name] = self.call(PREDICTIONS[name], f"the prediction {name}")
        return self._values[name]

    def call(self, function: Callable[..., object], label: str) -> Any:
        try:
            return self._call(function)
        except Exception as error:
            self.crashes.append(f"{label} crashed: {type(error).__name__}: {error}")
            return Failed(self.crashes[-1], crashed=True)

    def _call(self, function: Callable[..., object]) -> object:
        arguments, failure = [], None
        for name in function.__code__.co_varnames[: function.__code__.co_argcount]:
            # Annotations are read as text: evaluating them would slow every run.
            value, annotation = self.get(name), str(function.__annotations__.get(name))
            if isinstance(value, (Absent, Failed)) and not annotation.startswith("Fact["):
                if isinstance(value, Failed):
                    failure = failure or value
                elif annotation.endswith("| None"):
                    value = None
                else:
                    return value
            arguments.append(value)
        return failure or function(*arguments)
