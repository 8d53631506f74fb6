"""Imports run one way, and the pure layers do no I/O."""

import ast
import re

import pytest

from preflight.engine.catalog import all_checks
from tests.kit import REPOSITORY

# The table of docs/architecture.md, from the bottom up. A package may import only those of a lower row.
TABLE = (REPOSITORY / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n## ")[0]
ROWS = [re.findall(r"`(\w+)", row) for row in re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE)]
LAYERS = {"__init__": -1} | {name: level for level, names in enumerate(reversed(ROWS)) for name in names}
PURE_IMPORTS = {"__future__", "collections", "itertools", "math", "os.path", "re", "shlex", "socket", "typing", "zlib"}
# for the parsers
PURE_IMPORTS |= {"functools", "json", "yaml", "tree_sitter", "tree_sitter_bash", "contextlib", "fnmatch", "operator"}
SOURCES = [*REPOSITORY.glob("preflight/**/*.py"), *REPOSITORY.glob("checks/**/*.py")]


def layer_of(path):
    parts = path.relative_to(REPOSITORY).with_suffix("").parts
    return "checks" if parts[0] == "checks" else parts[1]


def imports(path):
    """A check may name the type of a fact that stands beside its probe."""
    tree = ast.parse(path.read_text())
    if layer_of(path) == "checks":
        tree.body = [each for each in tree.body if not ast.unparse(each).startswith("if TYPE_CHECKING")]
    for statement in ast.walk(tree):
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


@pytest.mark.parametrize("layer", ["checks", "predict", "job", "syntax"])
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


def test_every_folder_is_a_package_and_so_is_searched():
    assert [path.parent for path in SOURCES if not (path.parent / "__init__.py").exists()] == []


def test_a_check_stands_in_its_familys_folder():
    assert [id for id, check in all_checks().items() if check.function.__module__.split(".")[2] != check.family] == []
