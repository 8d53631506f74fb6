"""The verdicts on a program's start. tests/program holds them against real runs."""

from preflight.facts.job import Start
from preflight.facts.program import Entry, Imports, ImportTrial, Missing, Package, Unmet
from tests.checks.cases import case, table

ENTRY = Entry(path="/venv/bin/torchrun", folder="/project")
IMPORTS = Imports(
    {"peft": Package("/venv/site/peft", True, "peft", "0.9")},
    "pip",
    "/venv/bin/python",
    (3, 11, 2),
    script_checksum="1",
)
NO_YAML = IMPORTS._replace(missing=(Missing("yaml", place="t.py:1"),))
PIN = Unmet("transformers", "tokenizers<0.20", "0.21")
PDSH = {"start": Start(helpers=("pdsh",))}
OLD_LAUNCHER = {"job": {"start": Start(passes="--local-rank")}, "entry": ENTRY}
UNDERSCORE = IMPORTS._replace(refused_options=("--local-rank",), parser_file="t.py")
CRASH = ImportTrial(1, "import peft", "AttributeError: x", "peft")

CASES = [
    case("program.launcher", "pass", "sound", entry=ENTRY),
    case("program.launcher", "fail", "moved", "/old/python", entry=ENTRY._replace(missing_interpreter="/old/python")),
    case("program.helper", "pass", "there", job=PDSH, entry=ENTRY),
    case("program.helper", "fail", "no pdsh", "install pdsh", job=PDSH, entry=Entry("pdsh")),
    case("program.python", "pass", "sound", imports=IMPORTS),
    case("program.python", "fail", "no library", "LD_LIBRARY_PATH", imports=IMPORTS._replace(python_error="libpython")),
    case("program.script", "pass", "sound", entry=ENTRY, imports=IMPORTS),
    case("program.script", "fail", "missing", "/project", entry=ENTRY._replace(missing_script="t.py")),
    case("program.local_rank", "fail", "torch 2", "sed -i", imports=UNDERSCORE, **OLD_LAUNCHER),
    case("program.local_rank", "pass", "torch 1", imports=UNDERSCORE, torch={"version": "1.13.1"}, **OLD_LAUNCHER),
    case("program.imports", "pass", "sound", imports=IMPORTS),
    case("program.imports", "fail", "pip", "/venv/bin/python -m pip install pyyaml", imports=NO_YAML),
    case("program.imports", "fail", "uv", "uv pip install --python /venv", imports=NO_YAML._replace(installer="uv")),
    case("program.imports", "unknown", "wrapped", imports=NO_YAML._replace(doubt="it is a wrapper")),
    case("program.requirements", "pass", "met", imports=IMPORTS),
    case("program.requirements", "warn", "unmet", "'tokenizers<0.20'", imports=IMPORTS._replace(unmet=(PIN,))),
    case("program.requirements", "fail", "enforced", imports=IMPORTS._replace(unmet=(PIN._replace(is_enforced=True),))),
    case("program.import_trial", "pass", "sound", imports=IMPORTS, import_trial=ImportTrial(3)),
    case("program.import_trial", "fail", "raises", "--upgrade peft", imports=IMPORTS, import_trial=CRASH),
    case(
        "program.import_trial",
        "warn",
        "needs the launcher",
        imports=IMPORTS,
        import_trial=CRASH._replace(error="KeyError: 'LOCAL_RANK'"),
    ),
]
test_case = table(CASES)
