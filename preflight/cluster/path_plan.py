"""Which node dials which address."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from preflight.cluster import pairing
from preflight.cluster.targets import is_dialable, unmapped
from preflight.facts.cluster import Member, Rail
from preflight.predict.addresses import is_loopback
from preflight.predict.blame import Edge

Probe = tuple[int, int, Rail]
_MOST_RAILS = 64


class PathPlan:
    """Nodes that are not known to be the job's are tested against the host alone, at the addresses they met by.

    So none learns another's address, and none can have an address dialled that is not its own.
    """

    def __init__(
        self, members: Sequence[Member], addresses: Sequence[tuple[str, str] | None], knows_nodes: bool
    ) -> None:
        self._members, self._addresses, self._knows_nodes = members, addresses, knows_nodes
        self._host = addresses.index(None)

    def first_round(self) -> list[Probe]:
        places = range(len(self._members))
        if not self._knows_nodes:
            guests = (place for place in places if place != self._host)
            return self._probes(edge for guest in guests for edge in ((guest, self._host), (self._host, guest)))
        probes = self._probes(pairing.first_round(len(places)))
        names = [(rail.address, at, rail) for at in places for rail in self._members[at].rails if rail.role == "name"]
        if names:
            # Every worker will look up the name that sorts first.
            _, target, rail = min(names)
            probes += [(source, target, rail) for source in places if source != target]
        return list(dict.fromkeys(probes))

    def follow_ups(self, failed: Iterable[Probe]) -> list[Probe]:
        edges = {probe[:2] for probe in failed}
        return self._probes(pairing.follow_ups(len(self._members), edges)) if self._knows_nodes else []

    def may_dial(self, probe: Probe) -> bool:
        source, target, rail = probe
        if rail.role == "name":
            return self._knows_nodes or target == self._host
        return self._knows_nodes or unmapped(rail.address) == self.met_by(source, target)

    def met_by(self, source: int, target: int) -> str:
        guests_end, hosts_end = self._addresses[source if target == self._host else target] or ("", "")
        return hosts_end if target == self._host else guests_end

    def _probes(self, edges: Iterable[Edge]) -> list[Probe]:
        probes = []
        for source, target in sorted(edges):
            own = [(source, target, rail) for rail in _distinct(self._members[target])]
            is_tested = self._knows_nodes or any(self.may_dial(each) for each in own if each[2].role != "name")
            if not is_tested and is_dialable(address := self.met_by(source, target)):
                own.append((source, target, Rail("meeting", address)))
            probes += own
        return probes


def _distinct(member: Member) -> Iterable[Rail]:
    """Each address once. A loopback one would lead the caller to itself, and the node's own checks report it."""
    rails: dict[tuple[str, bool], Rail] = {}
    for rail in member.rails[:_MOST_RAILS]:
        if rail.role == "name" or not is_loopback(rail.address):
            rails.setdefault((rail.address, rail.role == "name"), rail)
    return rails.values()
