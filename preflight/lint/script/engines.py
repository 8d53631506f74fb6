"""A script's `docker run` line, judged as `preflight container` judges it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from preflight.containers.projection.job import read_container_job
from preflight.containers.readers.line import read_line
from preflight.facts.location import location_of
from preflight.findings.results import Report
from preflight.lint.judging import Linter
from preflight.lint.script import cluster
from preflight.lint.script.follower import Follower
from preflight.lint.script.launches import at_start
from preflight.text.errors import InputError

_MOST_CONTAINERS = 10
# The script knows more of these than the line alone does.
_OF_THE_LAUNCH = ("launch.ranks", "launch.master", "launch.command")


def judge_containers(shell: Follower, launches: Sequence[Report], linter: Linter) -> Iterator[Report]:
    """What the launch inside has not already been told: that of the container's own memory, devices and network."""
    told = {result.id for report in launches for result in report.results if result.is_problem}
    nodes = shell.allocation.nodes
    for words, variables in list(shell.containers.values())[:_MOST_CONTAINERS]:
        try:
            config = read_line([cluster.spelt_out(word, nodes) for word in words], variables).config
        except InputError:
            # Its --env-file may be on the cluster, and its engine newer.
            continue
        if not (config.gpus or read_container_job(config)[0].launcher):
            continue
        report, place = linter.of_container(config), location_of(at_start(words[0]))
        results = (
            result._replace(location=result.location or place)
            if result.is_problem and result.blame != "node"
            else result
            for result in report.results
            if result.id not in told and result.id not in _OF_THE_LAUNCH
        )
        yield report._replace(results=tuple(results))
