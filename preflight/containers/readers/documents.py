"""Reads YAML and JSON into plain values. YAML's scalars stay text, so `1`, `"1"` and `no` mean what they say."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from preflight.system.files import read_limited
from preflight.text import KIB, MIB, size
from preflight.text.errors import InputError

T = TypeVar("T")

LARGEST_FILE = 4 * MIB
MOST_VALUES = 1_000_000
DEEPEST = 100
# of one value, once the variables in it are expanded; Linux passes on no longer one
LONGEST_VALUE = 128 * KIB
_HELM = r"\{\{[^{}\n]*\.(Values|Release|Chart)\."
_ANY_TEMPLATE = r"\{\{|\{%"
_UNSEEN_CAUSES = {
    r"(?m)^ *\t": "indent with spaces, not tabs",
    r"(?m)^```": "take out the ``` lines",
    "\xa0": "type the no-break space on or above that line again",
}
# The braces of an unexpanded ${NAME} would end a [flow, list], so they are parsed as these.
_MASKED_BRACES = "\ue000\ue001"
_UNMASK = str.maketrans(_MASKED_BRACES, "{}")


class _Mapping(dict[str, Any]):
    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


class Field(NamedTuple):
    """A value with its place, for messages. One that is not there has the value None, as have all below it."""

    value: Any
    file: str
    path: str = ""
    line: int | None = None

    @property
    def place(self) -> str:
        return self.file + (f", line {self.line}" if self.line else "") + (f": {self.path}" if self.path else "")

    def at(self, *keys: str) -> Field:
        field = self
        for key in keys:
            mapping = field._as(dict, "a mapping")
            line = getattr(mapping, "lines", {}).get(key, field.line)
            field = Field(mapping.get(key), self.file, f"{field.path}.{key}".lstrip("."), line)
        return field

    def entries(self) -> dict[str, Field]:
        return {key: self.at(key) for key in self._as(dict, "a mapping")}

    def items(self) -> list[Field]:
        values = enumerate(self._as(list, "a list"))
        return [self._replace(value=value, path=f"{self.path}[{at}]") for at, value in values if value is not None]

    def text(self) -> str:
        if isinstance(self.value, (dict, list)):
            raise InputError(f"{self.place} should be a single value")
        return self.value if isinstance(self.value, str) else "" if self.value is None else json.dumps(self.value)

    def texts(self) -> list[str]:
        return [item.text() for item in self.one_or_more()]

    def one_or_more(self) -> list[Field]:
        return self.items() if self.value is None or isinstance(self.value, list) else [self]

    def read(self, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(self.text()) if self.text() else None
        except ValueError as expected:
            raise InputError(f"{self.place}: {self.text()!r} is not {expected}") from None

    def _as(self, kind: type, name: str) -> Any:
        if self.value is not None and not isinstance(self.value, kind):
            raise InputError(f"{self.place} should be {name}")
        return self.value or kind()


def substituted(pattern: str, expand: Callable[[re.Match[str]], str], text: str, place: str) -> str:
    """Variables that refer to each other can double at each step."""
    length = 0

    def counted(value: str) -> str:
        nonlocal length
        if (length := length + len(value)) > LONGEST_VALUE:
            raise InputError(f"{place}, with its variables expanded, is longer than the limit of {size(LONGEST_VALUE)}")
        return value

    return re.sub(pattern, lambda found: counted(expand(found)), counted(text))


def read_text(path: str) -> str:
    content = read_limited("/dev/stdin" if path == "-" else path, LARGEST_FILE)
    return re.sub("\r\n?", "\n", content.decode(json.detect_encoding(content), "replace"))


def label(path: str) -> str:
    return "standard input" if path == "-" else path


def load(path: str) -> list[Field]:
    return parse(read_text(path), label(path))


def parse(text: str, path: str) -> list[Field]:
    """The documents, without the empty ones."""
    # No line of JSON begins inside a string, so these can only be comments.
    uncommented = re.sub(r"(?m)^[ \t]*(//|#).*", "", text)
    is_json = re.match(r'\s*(\[|\{\s*["}])', uncommented) and not path.endswith((".yaml", ".yml"))
    values = _from_json(uncommented, path) if is_json or path.endswith(".json") else _from_yaml(text, path)
    return [Field(value, path) for value in values if value]


def _from_json(text: str, path: str) -> Iterator[Any]:
    """`docker inspect --format json` writes one value after another."""
    at, visible = 0, re.compile(r"\S")
    try:
        while start := visible.search(text, at):
            value, at = json.JSONDecoder().raw_decode(text, start.start())
            yield value
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: broken JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: broken JSON: it is nested too deeply, or has a number without end") from None


def _from_yaml(text: str, path: str) -> list[Any]:
    import yaml

    _refuse_template(_HELM, text, path)
    # A mark stands in the middle of files that were joined with cat.
    masked = re.sub(r"\$\{(\w+)\}", rf"${_MASKED_BRACES[0]}\1{_MASKED_BRACES[1]}", text.replace("\n\ufeff", "\n"))
    builder = _Builder()
    try:
        for event in yaml.parse(masked, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        _refuse_template(_ANY_TEMPLATE, text, path)
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        first = error.context_mark.line if error.context_mark else max(0, line - 4)
        near = "\n".join(text.split("\n")[first:line])
        cause = next((f"; {cause}" for pattern, cause in _UNSEEN_CAUSES.items() if re.search(pattern, near)), "")
        raise InputError(f"{path}, line {line}: broken YAML: {error.problem}{context}{cause}") from None
    except yaml.YAMLError:
        line = re.split(r"[^\t\n -~\x85\xa0-\ufffd\U00010000-\U0010ffff]", text)[0].count("\n") + 1
        raise InputError(f"{path}, line {line}: broken YAML: it holds a control character") from None
    except InputError as error:
        _refuse_template(_ANY_TEMPLATE, text, path)
        raise InputError(f"{path}, line {builder.line}: {error}") from None
    return builder.documents


def _refuse_template(pattern: str, text: str, path: str) -> None:
    for number, line in enumerate(text.split("\n") if "{" in text else (), 1):
        if "{" in line and re.search(pattern, re.split(r"(?:^|\s)#", line)[0]):
            raise InputError(f"{path}, line {number}: an unrendered template; render it first, as `helm template` does")


class _Open(NamedTuple):
    """A list or mapping whose end is still to come."""

    anchor: str | None
    values_before: int
    items: list[tuple[Any, int]]


class _Builder:
    """Builds values from the parser's events, without recursion, counting what each alias stands for."""

    def __init__(self) -> None:
        self.documents: list[Any] = []
        self.line = 1
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def take(self, event: Any) -> None:
        kind, self.line = type(event).__name__, event.start_mark.line + 1
        if kind in ("MappingStartEvent", "SequenceStartEvent"):
            if len(self._open) == DEEPEST:
                raise InputError(f"nested deeper than the limit of {DEEPEST} levels")
            self._open.append(_Open(event.anchor, self._values, []))
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            anchor, before, items = self._open.pop()
            value = _mapping(items) if kind == "MappingEndEvent" else [item for item, _ in items]
            self._add(value, 1, anchor, self._values - before + 1)
        elif kind == "ScalarEvent":
            is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            scalar = None if is_null or event.tag == "!reset" else event.value.translate(_UNMASK)
            weight = 1 + len(event.value) // 32
            self._add(scalar, weight, event.anchor, weight)
        elif kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise InputError("broken YAML: the alias on this line has no finished anchor before it")
            self._add(*self._anchors[event.anchor])

    def _add(self, value: Any, added: int, anchor: str | None = None, weight: int = 0) -> None:
        self._values += added
        if self._values > MOST_VALUES:
            raise InputError(f"with its aliases expanded, it has more than the limit of {MOST_VALUES:,} values")
        if anchor:
            self._anchors[anchor] = value, weight
        if self._open:
            self._open[-1].items.append((value, self.line))
        else:
            self.documents.append(value)


def _mapping(items: list[tuple[Any, int]]) -> _Mapping:
    """Of a repeated key the last one wins, as under kubectl."""
    mapping, merged = _Mapping(), []
    for (key, line), (value, _) in zip(items[::2], items[1::2]):
        if isinstance(key, (dict, list)):
            raise InputError("broken YAML: a key is not a single value")
        if key == "<<":
            merged += value if isinstance(value, list) else [value]
        else:
            mapping[key or ""], mapping.lines[key or ""] = value, line
    for other in merged:
        if not isinstance(other, _Mapping):
            raise InputError("broken YAML: only mappings can be merged with <<")
        for key in (key for key in other if key not in mapping):
            mapping[key], mapping.lines[key] = other[key], other.lines[key]
    return mapping
