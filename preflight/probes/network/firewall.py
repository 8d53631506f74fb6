"""Reads nftables, and iptables where it runs on nftables, into rules that a prediction can walk."""

from __future__ import annotations

import errno
import socket
import struct
import sys
from collections.abc import Iterator
from typing import Any, Literal

from preflight.facts import Fact, Failed
from preflight.facts.network import Chain, Firewall, Match, Rule
from preflight.probes import CONTAINER, probe
from preflight.probes.network.routing import on_one_node
from preflight.probes.root import Root

_FAMILIES = {1: "inet", 2: "ip", 10: "ip6"}
_INPUT_HOOK = 1
_TABLE_DORMANT = 1
# marks a conntrack match that was written as `-m state`
_STATE_ALIAS = 1 << 13
_VERDICTS = {"NF_ACCEPT": "accept", "NF_DROP": "drop", "NFT_JUMP": "jump", "NFT_GOTO": "goto", "NFT_RETURN": "return"}
_TARGETS = {"REJECT": "drop", "LOG": "", "NFLOG": "", "MARK": "", "CONNMARK": ""}
# what an expression loads: the field, and its full length in bytes
_LOADS = {
    ("meta", "NFT_META_IIF"): ("index", 4),
    ("meta", "NFT_META_IIFNAME"): ("interface", 16),
    ("meta", "NFT_META_L4PROTO"): ("protocol", 1),
    ("meta", "NFT_META_NFPROTO"): ("family", 1),
    ("ct", "NFT_CT_STATE"): ("state", 4),
    ("NFT_PAYLOAD_TRANSPORT_HEADER", 2): ("port", 2),
    ("NFT_PAYLOAD_NETWORK_HEADER", 6): ("protocol", 1),
    ("NFT_PAYLOAD_NETWORK_HEADER", 9): ("protocol", 1),
    ("NFT_PAYLOAD_NETWORK_HEADER", 12): ("source", 4),
    ("NFT_PAYLOAD_NETWORK_HEADER", 16): ("destination", 4),
    ("NFT_PAYLOAD_NETWORK_HEADER", 8): ("source", 16),
    ("NFT_PAYLOAD_NETWORK_HEADER", 24): ("destination", 16),
}
_OTHER = Match("other")


@probe("firewall", CONTAINER, child="netlink", unless=on_one_node)
def read_firewall(root: Root) -> Fact[Firewall]:
    from pyroute2 import NetlinkError

    low, high = map(int, root.read("/proc/sys/net/ipv4/ip_local_port_range").split())
    try:
        chains = [chain for family in _FAMILIES for chain in _chains(family)]
    except NetlinkError as error:
        return Failed("reading the rules needs CAP_NET_ADMIN" if error.code == errno.EPERM else f"nftables: {error}")
    return Firewall(tuple(chains), (low, high), legacy_tables="filter" in root.text("/proc/net/ip_tables_names"))


def _chains(family: int) -> Iterator[Chain]:
    from pyroute2.nftables.main import NFTables

    with NFTables(nfgen_family=family) as tables:
        asleep = {
            table.get_attr("NFTA_TABLE_NAME")
            for table in tables.get_tables()
            if (table.get_attr("NFTA_TABLE_FLAGS") or 0) & _TABLE_DORMANT
        }
        chains = list(tables.get_chains())
        filtering = {chain.get_attr("NFTA_CHAIN_TABLE") for chain in chains if _input_policy(chain)} - asleep
        rules: dict[tuple[str, str], list[Rule]] = {}
        for rule in list(tables.get_rules()) if filtering else ():
            table = rule.get_attr("NFTA_RULE_TABLE")
            if table in filtering:
                reader = _RuleReader(tables, table)
                rules.setdefault((table, rule.get_attr("NFTA_RULE_CHAIN")), []).extend(reader.read(rule))
    for chain in chains:
        table, name = chain.get_attr("NFTA_CHAIN_TABLE"), chain.get_attr("NFTA_CHAIN_NAME")
        if table in filtering and (_input_policy(chain) or not chain.get_attr("NFTA_CHAIN_HOOK")):
            yield Chain(_FAMILIES[family], table, name, _input_policy(chain), tuple(rules.get((table, name), ())))


def _input_policy(chain: Any) -> str:
    is_input = chain.get_nested("NFTA_CHAIN_HOOK", "NFTA_HOOK_HOOKNUM") == _INPUT_HOOK
    if not is_input or chain.get_attr("NFTA_CHAIN_TYPE") != "filter":
        return ""
    return "accept" if chain.get_attr("NFTA_CHAIN_POLICY") else "drop"


def _verdict(data: Any) -> tuple[str, str]:
    code = data.get_nested("NFTA_DATA_VERDICT", "NFTA_VERDICT_CODE")
    verdict = "" if code == "NFT_CONTINUE" else _VERDICTS.get(code, "other")
    return verdict, data.get_nested("NFTA_DATA_VERDICT", "NFTA_VERDICT_CHAIN") or ""


class _RuleReader:
    """A rule is a small program: load a field, mask it, compare it, and so on to a verdict."""

    def __init__(self, tables: Any, table: str) -> None:
        self._tables, self._table = tables, table
        self._matches: list[Match] = []
        self._field, self._length, self._mask = "other", 0, b""

    def read(self, rule: Any) -> Iterator[Rule]:
        verdict, target = "", ""
        for expression in rule.get_attr("NFTA_RULE_EXPRESSIONS") or ():
            name, data = expression.get_attr("NFTA_EXPR_NAME"), expression.get_attr("NFTA_EXPR_DATA")
            if name == "immediate" and data.get_attr("NFTA_IMMEDIATE_DREG") == "NFT_REG_VERDICT":
                verdict, target = _verdict(data.get_attr("NFTA_IMMEDIATE_DATA"))
            elif name in ("reject", "queue", "target"):
                kind = data.get_attr("NFTA_TARGET_NAME") if name == "target" else name.upper()
                verdict = _TARGETS.get(kind, "other")
            elif name == "lookup" and data.get_attr("NFTA_LOOKUP_DREG") == "NFT_REG_VERDICT":
                for low, high, mapped in self._elements(data):
                    yield Rule((*self._matches, self._match([(low, high)], False)), *_verdict(mapped))
            elif name not in ("counter", "log"):
                self._step(name, data)
        yield Rule(tuple(self._matches), verdict, target)

    def _step(self, name: str, data: Any) -> None:
        def value(attribute: str) -> bytes:
            return bytes(data.get_nested(f"NFTA_{name.upper()}_{attribute}", "NFTA_DATA_VALUE") or b"")

        if name in ("meta", "ct", "payload"):
            self._load(name, data)
        elif name == "bitwise" and value("MASK") and not any(value("XOR")):
            self._mask = value("MASK")
        elif name == "cmp":
            operator, bound = data.get_attr("NFTA_CMP_OP").removeprefix("NFT_CMP_"), value("DATA")
            least, most = bytes(len(bound)), b"\xff" * len(bound)
            span = {"GTE": (bound, most), "LT": (bound, most), "LTE": (least, bound), "GT": (least, bound)}
            self._matches.append(self._match([span.get(operator, (bound, bound))], operator in ("NEQ", "LT", "GT")))
        elif name == "range":
            negated = data.get_attr("NFTA_RANGE_OP") == "NFT_RANGE_NEQ"
            self._matches.append(self._match([(value("FROM_DATA"), value("TO_DATA"))], negated))
        elif name == "lookup":
            spans = [(low, high) for low, high, _ in self._elements(data)]
            self._matches.append(self._match(spans, bool(data.get_attr("NFTA_LOOKUP_FLAGS"))))
        elif name == "match":
            info = bytes.fromhex(data.get_attr("NFTA_MATCH_INFO").replace(":", ""))
            self._matches += _iptables_matches(data.get_attr("NFTA_MATCH_NAME"), data.get_attr("NFTA_MATCH_REV"), info)
        else:
            self._field = "other"
            self._matches.append(_OTHER)

    def _load(self, name: str, data: Any) -> None:
        if name == "payload":
            key = (data.get_attr("NFTA_PAYLOAD_BASE"), data.get_attr("NFTA_PAYLOAD_OFFSET"))
        else:
            key = (name, data.get_attr(f"NFTA_{name.upper()}_KEY"))
        self._field, self._length = _LOADS.get(key, ("other", 0))
        self._mask = b""
        # Any register but the first means that several fields are joined into one key.
        if data.get_attr(f"NFTA_{name.upper()}_DREG") != "NFT_REG_1":
            self._field = "other"

    def _match(self, spans: list[tuple[bytes, bytes]], negated: bool) -> Match:
        if self._field == "other" or any(len(low) > self._length for low, _ in spans):
            return _OTHER
        if self._field == "index":
            names = dict(socket.if_nameindex())
            listed = (names.get(int.from_bytes(low, sys.byteorder), "") for low, _ in spans)
            return Match("interface", negated=negated, names=tuple(listed))
        if self._field == "interface":
            listed = (
                low.rstrip(b"\0").decode(errors="replace") + ("" if low == high and low.endswith(b"\0") else "*")
                for low, high in spans
            )
            return Match("interface", negated=negated, names=tuple(listed))
        order: Literal["little", "big"] = sys.byteorder if self._field == "state" else "big"

        # A comparison of fewer bytes than the field has is one of a prefix.
        def number(value: bytes, filler: bytes) -> int:
            return int.from_bytes(value.ljust(self._length, filler), order)

        ranges = tuple((number(low, b"\0"), number(high, b"\xff")) for low, high in spans)
        return Match(self._field, ranges, negated, number(self._mask, b"\0") if self._mask else None)

    def _elements(self, lookup: Any) -> list[tuple[bytes, bytes, Any]]:
        """A set's members as inclusive spans. An interval is stored as its start and the first key past it."""
        from pyroute2.netlink.nfnetlink import nftsocket

        request = nftsocket.nft_set_elem_list_msg()
        request["attrs"] = [
            ("NFTA_SET_ELEM_LIST_TABLE", self._table),
            ("NFTA_SET_ELEM_LIST_SET", lookup.get_attr("NFTA_LOOKUP_SET")),
        ]
        members = [
            (bytes(each.get_nested("NFTA_SET_ELEM_KEY", "NFTA_DATA_VALUE") or b""), each)
            for reply in self._tables.request_get(request, nftsocket.NFT_MSG_GETSETELEM)
            for each in reply.get_attr("NFTA_SET_ELEM_LIST_ELEMENTS") or ()
        ]
        ends = sorted(key for key, each in members if each.get_attr("NFTA_SET_ELEM_FLAGS"))
        spans = []
        for key, each in members:
            if not each.get_attr("NFTA_SET_ELEM_FLAGS"):
                past = next((int.from_bytes(end, "big") for end in ends if end > key), 256 ** len(key))
                last = (past - 1).to_bytes(len(key), "big") if ends else key
                spans.append((key, last, each.get_attr("NFTA_SET_ELEM_DATA")))
        return spans


def _iptables_matches(name: str, revision: int, info: bytes) -> list[Match]:
    """The extensions that iptables passes through as C structs (linux/netfilter/xt_*.h)."""
    if name == "comment":
        return []
    if name == "conntrack" and revision == 3:
        wanted, inverted, states = struct.unpack_from("=HHH", info, 146)
        return [Match("state", ((0, 0),), not inverted & 1, states) if wanted & ~_STATE_ALIAS == 1 else _OTHER]
    if name == "tcp":
        *sources, low, high, option, flag_mask, _, inverted = struct.unpack_from("=HHHHBBBB", info)
        rest = [_OTHER] if sources != [0, 65535] or option or flag_mask else []
        return [Match("port", ((low, high),), bool(inverted & 2)), *rest]
    if name == "multiport" and revision == 1 and info[0] == 1:
        ports, opens_range = struct.unpack_from("=15H", info, 2), info[32:47]
        ranges = tuple((ports[at], ports[at + bool(opens_range[at])]) for at in range(info[1]))
        return [Match("port", ranges, bool(info[47]))]
    return [_OTHER]
