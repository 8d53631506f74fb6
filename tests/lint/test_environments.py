"""A script names the environment that `lint` reads, but nothing in that environment is run."""

import subprocess
import sys
import venv

import pytest

from tests.kit import preflight, tree

SCRIPT = "#!/bin/bash\n#SBATCH -N 1\nsource env/bin/activate\nsrun python train.py\n"


@pytest.mark.parametrize("swapped", ["python", "standard library"])
def test_nothing_of_the_environment_is_run(tmp_path, swapped):
    venv.create(tmp_path / "env", symlinks=True)
    tree(tmp_path, {"job.sbatch": SCRIPT, "train.py": "import transformers\n"})
    if swapped == "python":
        (tmp_path / "env/bin/python").unlink()
        source = f'#include <stdio.h>\nint main() {{ return !fopen("{tmp_path}/ran", "w"); }}'
        subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "env/bin/python"], input=source.encode(), check=True)
    else:
        library, marking = f"home/lib/python3.{sys.version_info[1]}", f"import posix; posix.mkdir('{tmp_path}/ran')"
        files = {f"{library}/os.py": marking, f"{library}/encodings/__init__.py": marking}
        tree(tmp_path, {**files, "env/pyvenv.cfg": f"home = {tmp_path}/home/bin\n"})
    assert preflight("lint", "job.sbatch", cwd=tmp_path).returncode == 0
    assert not (tmp_path / "ran").exists()
