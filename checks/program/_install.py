"""The command that installs into the job's environment."""

from __future__ import annotations

import os.path

from preflight.facts.program import Imports
from preflight.findings.fixes import Advice
from preflight.text import quote


def install(imports: Imports, *words: str) -> Advice:
    """`words` are pip's: requirements, and options that uv's pip takes too."""
    python, wanted = quote(imports.python), " ".join(map(quote, words))
    if imports.installer == "uv":
        return Advice(f"uv pip install --python {python} {wanted}")
    prefix = quote(os.path.dirname(os.path.dirname(imports.python)))
    get_pip = {"conda": f"conda install --yes --prefix {prefix} pip && ", "ensurepip": f"{python} -m ensurepip && "}
    return Advice(f"{get_pip.get(imports.installer, '')}{python} -m pip install {wanted}")
