"""The checks of a script's text. tests/lint/test_scripts.py has the scripts."""

from preflight.facts.container import Flaw
from preflight.facts.script import Script
from tests.checks.cases import case, table

FLAW = Flaw("what was seen", "the fix")
CASES = [
    case("launch.sbatch", "fail", "refused", "will refuse", script=Script(refused=FLAW)),
    case("launch.sbatch", "warn", "ignored", "will ignore", script=Script(ignored_directive=FLAW)),
    case("launch.sbatch", "pass", "sound", script=Script()),
    case("launch.variables", "warn", "unset", "will be empty", script=Script(unset_variable=FLAW)),
    case("launch.variables", "pass", "sound", script=Script()),
]
test_case = table(CASES)
