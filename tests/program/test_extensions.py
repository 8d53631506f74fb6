"""Real shared libraries against a small stand-in for torch's, judged by preflight and then by the real loader."""

import random
import subprocess

import pytest

from preflight.probes.program._building.symbols import UNREADABLE, Library
from tests.program.kit import distribution

PRESENT, GONE = "_ZN3c104cuda9SetDeviceEa", "_ZN3c104cuda9SetDeviceEi"
TORCH = {
    "site/torch/version.py": "__version__ = '2.3.0'\ncuda = '12.1'\n",
    "site/torch/__init__.py": "import ctypes\nctypes.CDLL(__path__[0] + '/lib/libc10.so', ctypes.RTLD_GLOBAL)\n",
}


def compile_library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", path, *flags], input=source.encode(), check=True
    )
    return path


def extension(scene, path, symbol, *flags, attribute=""):
    """A module that Python really imports: its init returns a definition with a name and nothing else."""
    name = path.rpartition("/")[2].partition(".")[0]
    source = f"""void {symbol}(void) {attribute}; void use(void) {{ {symbol}(); }}
        void *PyModuleDef_Init(void *); static void *definition[32] = {{(void *)1, [5] = "{name}"}};
        void *PyInit_{name}(void) {{ return PyModuleDef_Init(definition); }}"""
    compile_library(scene.site / path, source, *flags)


@pytest.fixture
def scene(scene):
    compile_library(scene.write(TORCH).site / "torch/lib/libc10.so", f"void {PRESENT}(void) {{}}")
    record = "fast/__init__.py,,\nfast_cuda.so,,\n"
    package = {"site/fast/__init__.py": "import torch\nfrom .ops import *", "site/fast/ops.py": "import fast_cuda"}
    return scene.write({**distribution("fast", "1.0"), "site/fast-1.0.dist-info/RECORD": record, **package})


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_an_extension_for_another_torch(scene, style):
    extension(scene.write({"t.py": "import fast"}), "fast_cuda.so", GONE, f"-Wl,--hash-style={style}")
    result = scene.assert_named("python t.py", "program.extensions", GONE)
    assert result["fixes"][0].endswith("--no-build-isolation --no-cache-dir --no-binary fast fast")
    extension(scene, "fast_cuda.so", PRESENT, f"-Wl,--hash-style={style}")
    assert scene.assert_quiet("python t.py").result("program.extensions")["status"] == "pass"


@pytest.mark.parametrize("script", ["import torch", "try:\n    import fast\nexcept ImportError:\n    pass"])
def test_one_that_the_job_does_without(scene, script):
    extension(scene.write({"t.py": script}), "fast_cuda.so", GONE)
    scene.assert_quiet("python t.py")


@pytest.mark.parametrize(
    "files",
    [
        {"t.py": "def main():\n    import fast\nmain()"},
        {"t.py": "import fast\nfast.run()", "site/fast/ops.py": "def run():\n    import fast_cuda"},
    ],
)
def test_one_that_is_loaded_late_only_warns(scene, files):
    extension(scene.write(files), "fast_cuda.so", GONE)
    scene.assert_named("python t.py", "program.extensions", GONE, status="warn")


def test_one_that_setup_py_installed(scene):
    listed = {"site/old-1.0-py3.egg-info/installed-files.txt": "../old/__init__.py\n../amp_C.so\n"}
    scene.write({"t.py": "import old", "site/old/__init__.py": "import torch, amp_C", **listed})
    extension(scene, "amp_C.so", GONE)
    scene.assert_named("python t.py", "program.extensions", "--no-binary old old")


def test_a_weak_symbol_need_not_exist(scene):
    extension(scene.write({"t.py": "import fast"}), "fast_cuda.so", GONE, attribute="__attribute__((weak))")
    scene.assert_quiet("python t.py")


def test_another_library_may_define_the_symbol(scene):
    helper = compile_library(scene.folder / "other/libhelper.so", f"void {GONE}(void) {{}}")
    flags = (f"-L{helper.parent}", "-lhelper", f"-Wl,-rpath,{helper.parent}")
    extension(scene.write({"t.py": "import fast"}), "fast_cuda.so", GONE, *flags)
    scene.assert_quiet("python t.py")


def test_a_package_may_bring_a_build_for_each_torch(scene):
    scene.write({"t.py": "import both", "site/both/__init__.py": "import torch\nfrom .torch23 import _C"})
    extension(scene, "both/torch22/_C.so", GONE)
    extension(scene, "both/torch23/_C.so", PRESENT)
    scene.assert_quiet("python t.py")


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_the_hash_tables_find_just_what_is_defined(tmp_path, style):
    draw = random.Random(1)
    names = [f"_Z{draw.getrandbits(draw.randrange(40, 400)):x}" for _ in range(600)]
    source = "".join(f"int {name} = 1;" for name in names[:300]) + "void lacking(void); void f(void) { lacking(); }"
    library = Library(str(compile_library(tmp_path / "a.so", source, f"-Wl,--hash-style={style}")))
    assert [name for name in (*names, "lacking") if library.defines(name.encode())] == names[:300]
    assert list(library.undefined()) == [b"lacking"]


@pytest.mark.parametrize("length", [0, 10, 100, 2000])
def test_a_truncated_library_is_unreadable(tmp_path, length):
    path = compile_library(tmp_path / "a.so", "int a;")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UNREADABLE):
        Library(str(path))
