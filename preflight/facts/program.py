"""What the job's program imports, and what of that is missing."""

from typing import NamedTuple


class Package(NamedTuple):
    """A top-level package that the job's Python finds outside the project and the standard library."""

    # its folder, or the one file of a module
    path: str
    # False where only a function, a `try`, an `if` or another package's requirements lead to it
    is_sure: bool
    # as pip spells it, in lower case with hyphens; empty if no installer recorded it
    distribution: str = ""
    version: str = ""


class Imports(NamedTuple):
    """The fact `imports`."""

    # by the name that is imported, such as flash_attn
    packages: dict[str, Package]
    # pip, uv or conda: what made the job's environment
    installer: str = "pip"
