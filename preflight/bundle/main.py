"""The bundle's __main__. Any Python 3 must be able to parse it, so that an old one can be told that it is old."""

import importlib.machinery
import os
import signal
import sys
import zipimport

_OWN_FAULT, _NOT_FOUND = 3, 127
_CLOSE_ON_EXEC = 1


class _Extensions:
    """Loads psutil's extension from memory: the loader cannot read an archive, and the root may be read-only."""

    def __init__(self, archive: zipimport.zipimporter) -> None:
        self._archive = archive

    def find_spec(self, name: str, *_: object, **__: object) -> "importlib.machinery.ModuleSpec | None":
        if not name.startswith("psutil."):
            return None
        try:
            content = self._archive.get_data(name.replace(".", "/") + ".abi3.so")
        except OSError:
            return None
        import ctypes

        try:
            # Conda's Pythons have no os.memfd_create.
            descriptor = ctypes.CDLL(None).memfd_create(name.encode(), _CLOSE_ON_EXEC)
            os.write(descriptor, content)
        except (AttributeError, OSError):
            raise ImportError("psutil's extension cannot be loaded from memory here") from None
        path = "/proc/self/fd/" + str(descriptor)
        return importlib.machinery.ModuleSpec(name, importlib.machinery.ExtensionFileLoader(name, path), origin=path)


def _step_aside(oldest: str) -> None:
    words = sys.argv[2:] if sys.argv[1:2] == ["run"] else []
    if words and words[0].startswith("-"):
        words = words[words.index("--") + 1 :] if "--" in words else []
    message = "preflight: this bundle needs Python " + oldest + " or later, not " + sys.version.split()[0]
    print(message + ("; starting the job unchecked" if words else ""), file=sys.stderr, flush=True)
    if not words:
        sys.exit(_OWN_FAULT)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        print("preflight: " + repr(words[0]) + ": " + str(error.strerror), file=sys.stderr)
        sys.exit(_NOT_FOUND)


def _main() -> None:
    archive = zipimport.zipimporter(os.path.dirname(__file__))
    oldest = archive.get_data("oldest-python").decode()
    if sys.version_info[:2] < tuple(map(int, oldest.split("."))):
        _step_aside(oldest)
    sys.meta_path.append(_Extensions(archive))
    # By name, since this file stands outside the package.
    importlib.import_module("preflight.__main__").main()


if __name__ == "__main__":
    _main()
