"""Imports run one way, and the pure layers do no I/O."""

import ast

import pytest

from tests.kit import REPOSITORY

# A layer may import only those of a lower number.
LAYERS = {
    "redaction": -1,
    **dict.fromkeys(("__init__", "errors", "text", "launch", "fixes", "spelling"), 0),
    "facts": 1,
    "finding": 1,
    "stock_advice": 1,
    "job": 2,
    "storage": 2,
    "predict": 3,
    "api": 2,
    "config": 4,
    "probes": 4,
    "checks": 4,
    "runner": 5,
    "report": 6,
    "cluster": 7,
    "containers": 7,
    "explain": 7,
    "health": 7,
    "cli": 8,
    "__main__": 9,
}
PURE_IMPORTS = {"__future__", "collections", "itertools", "math", "os.path", "re", "shlex", "socket", "typing", "zlib"}
# parsers, for the text of a launcher's files
PURE_IMPORTS |= {"json", "yaml"}
SOURCES = [*REPOSITORY.glob("preflight/**/*.py"), *REPOSITORY.glob("checks/*.py")]


def layer_of(path):
    parts = path.relative_to(REPOSITORY).with_suffix("").parts
    return "checks" if parts[0] == "checks" else parts[1]


def imports(path):
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)


def test_imports_run_downward():
    upward = [
        (path.name, name)
        for path in SOURCES
        for name in imports(path)
        if name.startswith("preflight.")
        and (target := name.split(".")[1]) not in (layer_of(path), "__version__")
        and LAYERS[target] >= LAYERS[layer_of(path)]
    ]
    assert upward == []


@pytest.mark.parametrize("layer", ["checks", "predict", "job"])
def test_pure_layers_have_nothing_to_do_io_with(layer):
    paths = [path for path in SOURCES if layer_of(path) == layer]
    allowed = tuple(f"{name}." for name in (*PURE_IMPORTS, "preflight"))
    assert [name for path in paths for name in imports(path) if not f"{name}.".startswith(allowed)] == []
    calls = [
        each.func for path in paths for each in ast.walk(ast.parse(path.read_text())) if isinstance(each, ast.Call)
    ]
    outward = {ast.unparse(call) for call in calls if ast.unparse(call).startswith(("open", "os.", "socket."))}
    assert outward <= {
        "os.path.basename",
        "os.path.dirname",
        "os.path.join",
        "os.path.normpath",
        "socket.inet_ntop",
        "socket.inet_pton",
    }
