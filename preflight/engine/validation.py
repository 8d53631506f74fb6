"""Refuses a check or a probe that is declared wrongly, and says why. Plugins and built-in ones are held alike."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from preflight.engine.resolver import BESIDE, parameters
from preflight.facts.container import CONTAINER_SETTINGS
from preflight.findings.check import Check
from preflight.predict.premises import PREMISES
from preflight.predict.registry import PREDICTIONS
from preflight.probes import CONTAINER, IMAGE, MACHINE, TRIED, Probe
from preflight.text.spelling import nearest

BLAMES = ("node", "container", "job")
_ALWAYS_THERE = {"time", "job", "policy", *PREDICTIONS}
_FOR_PROBES = {"probing", "root", "variables", "loader"}


def strangers(what: str, names: Iterable[str], known: Collection[str]) -> Iterator[str]:
    for name in names:
        if name not in known:
            yield f"there is no {what} called {name!r}; did you mean {nearest(str(name)[:60], known, 60)}?"


def accept_probes(probes: Iterable[Probe]) -> dict[str, Probe]:
    accepted: dict[str, Probe] = {}
    for probe in probes:
        if accepted.setdefault(probe.fact, probe) is not probe or probe.fact in _ALWAYS_THERE:
            raise RuntimeError(f"two things are called {probe.fact}")
    names = {*accepted, *_ALWAYS_THERE, *_FOR_PROBES}
    for probe in accepted.values():
        problems = [*strangers("fact or prediction", parameters(probe.function)[bool(probe.questions) :], names)]
        problems += ["its scope is not one of the four"] * (probe.scope not in (MACHINE, CONTAINER, IMAGE, TRIED))
        if problems:
            raise RuntimeError(f"the probe of {probe.fact} is refused: {problems[0]}")
    return accepted


def problems_of(check: Check) -> Iterator[str]:
    """What is wrong with a check taken alone."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*\.[a-z0-9_]+", str(check.id)):
        yield "an id is family.name in small letters, such as site.load"
    yield from strangers("blame", str(check.blame).split("|"), BLAMES)
    if isinstance(check.after, str):
        yield f"`after` takes a list, as in after=[{check.after!r}]"
    yield from strangers("premise", check.assumes, PREMISES)
    yield from strangers("container setting", check.rests_on, CONTAINER_SETTINGS)


def unknown_parameters(check: Check, facts: Collection[str], own: Mapping[str, Probe]) -> Iterator[str]:
    """`own` are the probes of its plugin. A test asks this of the built-in checks, which so load without the probes."""
    functions = [check.function, *(own[name].function for name in parameters(check.function) if name in own)]
    if asked := [name for function in functions for name in parameters(function) if name not in facts]:
        yield from strangers("fact, prediction or probe", asked, {*facts, *own, *_ALWAYS_THERE, *BESIDE})


def problems_among(checks: Sequence[Check], earlier: Mapping[str, Check]) -> dict[int, str]:
    """By place: a taken id, or a prerequisite that is not there or that waits for the check itself."""
    problems: dict[int, str] = {}
    waiting: dict[str, int] = {}
    for place, check in enumerate(checks):
        if check.id in earlier or waiting.setdefault(check.id, place) != place:
            problems[place] = "another check has that id"
    ids, settled = {*earlier, *waiting}, set(earlier)
    while ready := [id for id, place in waiting.items() if id not in settled and settled >= set(checks[place].after)]:
        settled.update(ready)
    for id, place in waiting.items():
        if id not in settled:
            stuck = next(each for each in checks[place].after if each not in settled)
            circle = f"it comes after {stuck}, which is refused or comes after it in turn"
            problems[place] = next(strangers("prerequisite", checks[place].after, ids), circle)
    return problems
