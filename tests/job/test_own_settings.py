"""A job that sets a variable for itself is not stopped for the value that it inherits."""

import pytest

from tests.kit import preflight, tree

NAME = "GLOO_SOCKET_IFNAME"
SETS = f"import os\nos.environ['{NAME}'] = 'lo'\n"
READS = f"import os\nprint(os.environ['{NAME}'])\n"
DOTENV = f"export {NAME}=lo\n"


@pytest.mark.parametrize(
    ("program", "files", "is_stopped"),
    [
        ("-m m", {"m.py": SETS}, False),
        ("-m m", {"m.py": READS}, True),
        ("-m p", {"p/__main__.py": "from . import (\n  a,  # first\n  b,\n)", "p/b.py": SETS}, False),
        ("-m p.t", {"src/p/t.py": "", "src/p/__init__.py": SETS}, False),
        ("t.py", {"t.py": "import sys, setup_env as s", "setup_env.py": SETS}, False),
        ("t.py", {"t.py": "import t, other", "other.py": "import t\n" + READS, "setup_env.py": SETS}, True),
        ("bin/t.py", {"bin/t.py": "from p.a import go", "p/a.py": "from .b import *", "p/b.py": SETS}, False),
        ("t.py", {"t.py": "import a", "a.py": f"for k in ['{NAME}']: os.environ[k] = 'lo'"}, False),
        ("t.py", {"t.py": "import a", "a.py": SETS + "newer syntax"}, False),
        ("t.py", {"t.py": "os.environ.update(config.env)"}, False),
        ("t.py", {"t.py": "load_dotenv(override=True)", ".env": DOTENV}, False),
        ("t.py", {"t.py": "dotenv.load_dotenv(args.file, override=True)"}, False),
        ("t.py", {"t.py": "load_dotenv()", ".env": DOTENV}, True),
        ("t.py", {"t.py": "load_dotenv(override=True)", ".env": "HF_TOKEN=x"}, True),
    ],
)
def test_where_the_job_sets_its_variable(tmp_path, program, files, is_stopped):
    line = f"check --backend gloo --only net.gloo_interface -- torchrun --standalone --nproc-per-node 2 {program}"
    finished = preflight(*line.split(), env={NAME: "none9", "PYTHONPATH": "src"}, cwd=tree(tmp_path, files))
    assert finished.returncode == is_stopped, finished.stdout
    assert (f"the script sets {NAME} itself" in " ".join(finished.stdout.split())) != is_stopped
