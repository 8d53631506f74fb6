"""Records to and from JSON values. Decoding is strict: "false" is no boolean and 1.5 no count."""

from __future__ import annotations

import math
import typing
from functools import cache
from typing import Any, Union

from preflight.facts import Absent, Failed
from preflight.text.errors import InputError

_JSON_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def encode(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [encode(item) for item in value]
    return value


def decode(kind: Any, value: Any, where: str) -> Any:
    """A JSON value as the type `kind`. `where` names it in an error."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Union:
        return _decode_union(arguments, value, where)
    if origin is tuple:
        return _decode_tuple(arguments, value, where)
    if kind in _JSON_NAMES:
        accepted = (int, float) if kind is float else (kind,)
        if type(value) not in accepted or (type(value) is float and not math.isfinite(value)):
            raise InputError(f"{where} should be {_JSON_NAMES[kind]}")
        return value
    if not isinstance(value, dict):
        raise InputError(f"{where} should be an object")
    if origin is dict:
        return {key: decode(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    return _decode_record(kind, value, where)


def _decode_union(choices: tuple[Any, ...], value: Any, where: str) -> Any:
    if value is None and type(None) in choices:
        return None
    for gap in (Absent, Failed):
        if gap in choices and isinstance(value, dict) and gap._fields[0] in value:
            return decode(gap, value, where)
    return decode(choices[0], value, where)


def _decode_tuple(kinds: tuple[Any, ...], value: Any, where: str) -> tuple[Any, ...]:
    if not isinstance(value, list):
        raise InputError(f"{where} should be a list")
    if kinds[-1] is Ellipsis:
        kinds = kinds[:1] * len(value)
    if len(kinds) != len(value):
        raise InputError(f"{where} should have {len(kinds)} items")
    return tuple(decode(kind, item, f"{where}[{at}]") for at, (kind, item) in enumerate(zip(kinds, value)))


def _decode_record(kind: Any, value: dict[str, Any], where: str) -> Any:
    """Keys that a later release added are passed over; those that an earlier one lacked get defaults."""
    fields = {}
    for name, field_kind in _field_kinds(kind).items():
        if name in value:
            fields[name] = decode(field_kind, value[name], f"{where}.{name}")
        elif name not in kind._field_defaults:
            raise InputError(f"{where} lacks {name}")
    return kind(**fields)


_field_kinds = cache(typing.get_type_hints)
