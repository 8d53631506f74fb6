"""Runs the ordinary checks on a container that is seen from outside."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from preflight.containers.config import ENGINES, Container
from preflight.containers.doubts import is_assumed, unless_unread, weighed
from preflight.containers.outside import remarks, restated
from preflight.containers.projection import Projection, project, scopes, settled, shares_hosts_shm
from preflight.containers.readers.engine_defaults import EngineDefaults
from preflight.engine.catalog import all_checks
from preflight.engine.judge import judge
from preflight.facts.node import Limits
from preflight.facts.snapshot import Snapshot
from preflight.findings.fixes import Advice, HostNetwork, SetVariable
from preflight.findings.results import Report, Result, worst_first
from preflight.job import JobFlags
from preflight.probes import IMAGE

# The check that speaks of a difference, where it has not the fact's own name.
_CHECK_OF = {
    "hugepages.limit": "hugepages.usable",
    "limits.nofile": "limits.open_files",
    "rdma.usable_ports": "rdma.devices",
    "net.interfaces": "net.nccl_interface",
    "net.nccl_interface": "net.container",
}


class Reviewer(NamedTuple):
    host: Snapshot
    flags: JobFlags = JobFlags()
    defaults: EngineDefaults = EngineDefaults()
    shown: set[str] | None = None
    # judges a snapshot beside its host's; a command's own also runs the site's plugins
    judging: Callable[[Snapshot, Snapshot | None, set[str] | None], Report] = judge
    # facts that were seen inside the container, and that no change of its options would alter
    seen: dict[str, Any] = {}
    image_variables: dict[str, str] = {}
    # False where the host is only the machine that preflight happens to run on
    is_host_named: bool = True

    def project(self, config: Container) -> Projection:
        config = config._replace(variables={**self.image_variables, **config.variables})
        snapshot, doubts = project(config, self.host, self.flags, self.defaults)
        is_too_small = config.gpus is not None and config.gpus.asked > len(getattr(self.host.nvml, "gpus", ())) > 0
        if not self.is_host_named and (config.is_remote or (config.scheduled and is_too_small)):
            doubts["host"] = "it may run on another machine; give that one's snapshot with --host"
        return Projection(snapshot._replace(**self.seen), doubts)

    def having_seen(self, inside: Snapshot, config: Container) -> Reviewer:
        """Projects other options onto the image and the engine that this snapshot was taken in."""
        variables = getattr(inside.environment, "variables", {})
        return self._replace(
            defaults=self.defaults._replace(
                limits=inside.limits._asdict() if isinstance(inside.limits, Limits) else {}
            ),
            seen=scopes.facts_of(inside, IMAGE) | {"nccl_files": inside.nccl_files, "ucx_files": inside.ucx_files},
            image_variables={name: value for name, value in variables.items() if name not in config.variables},
        )

    def review(self, config: Container, inside: Projection | None = None) -> Report:
        """`inside` is what was measured in the container, which then stands in for the projection."""
        snapshot, doubts = inside or self.project(config)
        report = self.judging(snapshot, self.host, self.shown)
        config = settled(config, self.host, self.defaults)
        ranks = report.plan["nproc_per_node"] or 1
        results = restated(self._with_the_machines(report), config, snapshot.job, ranks, self.host)
        subject = config.subject._replace(shares_shm=shares_hosts_shm(config))
        results = [weighed(self._with_other_networks(each, config), doubts, snapshot.policy) for each in results]
        results = [unless_unread(each, config.unread)._replace(subject=subject) for each in results]
        differences = [each for each in report.differences if not is_assumed(each, doubts)]
        if inside is None and config.network != "host":
            # The address and the MTU are only given out as the container starts.
            report = report._replace(plan={**report.plan, "nccl_address": None, "gloo_address": None})
            differences = [each for each in differences if each.fact != "net.mtu"]
        report = report._replace(results=worst_first(results), differences=tuple(differences))
        return report._replace(notes=(*remarks(config, snapshot.job, report), *report.notes))

    def _with_the_machines(self, report: Report) -> list[Result]:
        ids = {each.id for each in report.results if each.status != "skip"}
        ids &= {id for id, check in all_checks().items() if check.asks_the_host}
        own = {result.id: result for result in self.judging(self.host, None, set(ids)).results} if ids else {}
        return [own.get(result.id, result) for result in report.results]

    def _with_other_networks(self, result: Result, config: Container) -> Result:
        """A check sees one container; from outside it can also be told what another config would do."""
        is_about_the_network = result.id.startswith("net.") and result.is_problem and config.network != "host"
        if not (is_about_the_network and config.runtime in (*ENGINES, "kubernetes", "container")):
            return result
        is_about_reach = HostNetwork() in result.fixes
        # An overlay network comes with a second interface, for the way out.
        if config.wide_network and (
            is_about_reach or self._passes(result, config._replace(interfaces=config.interfaces + 1))
        ):
            summary = f"it depends on the network {config.wide_network}, which may span the nodes"
            return Result(result.id, "unknown", result.blame, result.nodes, summary)
        if config.network_gives and is_about_reach:
            advice = (
                "Put the container on a network that spans the nodes, such as an overlay."
                f" The host's network does too, but there it would lose {config.network_gives}."
            )
            return result._replace(fixes=(Advice(advice),))
        if config.network_gives or is_about_reach or not self._passes(result, config._replace(network="host")):
            return result
        names = tuple(fix for fix in result.fixes if isinstance(fix, SetVariable)) or result.fixes[:1]
        # Pods reach each other as they are, and on the host's network their ports may collide.
        fixes = (*names, HostNetwork()) if config.runtime == "kubernetes" else (HostNetwork(), *names)
        return result._replace(fixes=fixes)

    def _passes(self, result: Result, config: Container) -> bool:
        return self.judging(self.project(config).snapshot, self.host, {result.id}).results[0].status == "pass"


def abridged(report: Report) -> Report:
    """Every container differs from its host in a dozen ways. These are the ones behind a finding."""
    problems = {result.id for result in report.results if result.is_problem}
    kept = (each for each in report.differences if _CHECK_OF.get(each.fact, each.fact) in problems)
    return report._replace(differences=tuple(kept))
