import json
import random
import typing

from preflight.engine.snapshots import decode_snapshot, dump_snapshot, fact_types
from preflight.facts import Failed
from preflight.facts.snapshot import Snapshot
from tests.kit import HEALTHY


def any_value(kind, chance):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Union:
        return any_value(chance.choice(arguments), chance)
    if origin is tuple:
        kinds = arguments[:1] * chance.randrange(3) if arguments[-1] is ... else arguments
        return tuple(any_value(each, chance) for each in kinds)
    if origin is dict:
        return {any_value(str, chance): any_value(arguments[1], chance) for _ in range(chance.randrange(3))}
    plain = {
        bool: [True, False],
        int: [0, -1, 1 << 70],
        float: [0.5, 3.0],
        str: ["", "absent", "\udcff\0é"],
        type(None): [None],
    }
    if kind in plain:
        return chance.choice(plain[kind])
    return kind(*(any_value(each, chance) for each in typing.get_type_hints(kind).values()))


def test_any_snapshot_round_trips():
    chance = random.Random(1)
    for _ in range(150):
        snapshot = Snapshot(**{name: any_value(kind, chance) for name, kind in fact_types().items()})
        assert repr(vars(decode_snapshot(json.loads(dump_snapshot(snapshot))))) == repr(vars(snapshot))


def test_an_earlier_releases_gaps_and_a_later_ones_keys():
    document = json.loads(dump_snapshot(HEALTHY))
    del document["shm"]
    document["later"] = document["limits"]["later"] = 1
    decoded = decode_snapshot(document)
    assert isinstance(decoded.shm, Failed)
    assert decoded.limits == HEALTHY.limits
