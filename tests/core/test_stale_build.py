"""Editing a compiled source without rebuilding is an error at import. Every test works on a copy."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import blockalloc as ba

from support import ROOT

PACKAGE = Path(ba.__file__).parent
SOURCES = {
    "fast.pyx": 'cdef extern from "number.h":\n    int NUMBER\nvalue = NUMBER + 10\n',
    "number.h": "#define NUMBER 1\n",
    "typed.py": "value = 100\n",
    "typed.pxd": "cdef int unused\n",
    "plain.py": "value = 1000\n",
}
TOTAL = "from blockalloc import fast, plain, typed; print(fast.value + typed.value + plain.value)"


def python(root, *arguments):
    environment = os.environ | {"PYTHONPATH": str(root), "PYTHONDONTWRITEBYTECODE": "1", "CFLAGS": "-O0"}
    return subprocess.run([sys.executable, *arguments], cwd=root, env=environment, capture_output=True, text=True)


def build(root):
    done = python(root, "setup.py", "-q", "build_ext", "--inplace")
    assert done.returncode == 0, done.stderr


def replace(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A tiny package, built by the real setup.py and guarded by the real check."""
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools")
    if not (ROOT / "setup.py").exists():
        pytest.skip("needs setup.py")
    package = (root := tmp_path_factory.mktemp("built")) / "blockalloc"
    (package / "core").mkdir(parents=True)
    shutil.copy(ROOT / "setup.py", root)
    shutil.copy(PACKAGE / "core" / "stalebuild.py", package / "core")
    (package / "__init__.py").write_text("from .core import stalebuild\nstalebuild.refuse_stale_build()\n")
    for name, text in SOURCES.items():
        (package / name).write_text(text)
    build(root)
    return root


@pytest.fixture
def checkout(built, tmp_path):
    return shutil.copytree(built, tmp_path / "checkout")


@pytest.mark.parametrize("name", ["fast.pyx", "number.h", "typed.py", "typed.pxd"])
def test_an_edit_names_the_file_and_the_command(checkout, name):
    path = checkout / "blockalloc" / name
    path.write_text(SOURCES[name].swapcase())  # of the same size
    message = python(checkout, "-c", TOTAL).stderr.splitlines()[-1]
    assert message.startswith("ImportError")
    assert all(words in message for words in (str(path), "pip install -e .", "setup.py build_ext --inplace"))
    path.write_text(SOURCES[name])
    assert python(checkout, "-c", TOTAL).stdout == "1111\n"


def test_touching_and_plain_python_need_no_build(checkout):
    for name in SOURCES:
        (checkout / "blockalloc" / name).touch()
    replace(checkout / "blockalloc/plain.py", "1000", "2000")
    code = "import sys; sys.addaudithook(lambda e, a: e == 'open' and 'fast.pyx' in str(a[0]) and print('read'));"
    assert [python(checkout, "-c", code + TOTAL).stdout for _ in range(2)] == ["read\n2111\n", "2111\n"]


def test_a_rebuild_takes_in_an_older_file_and_one_that_is_no_longer_compiled(checkout):
    package = checkout / "blockalloc"
    replace(package / "fast.pyx", "10", "20")
    os.utime(package / "fast.pyx", (1, 1))
    (package / "typed.pxd").unlink()
    assert "fast.pyx (and 1 more)" in python(checkout, "-c", TOTAL).stderr
    build(checkout)
    replace(package / "typed.py", "100", "200")
    assert python(checkout, "-c", TOTAL).stdout == "1221\n"


def test_a_failed_build_stays_stale(checkout):
    replace(checkout / "blockalloc/number.h", "1", "(")
    assert python(checkout, "setup.py", "-q", "build_ext", "--inplace").returncode
    assert "number.h has changed" in python(checkout, "-c", TOTAL).stderr


def test_the_real_package_checks_but_its_workers_do_not(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "blockalloc", ignore=shutil.ignore_patterns(".built-*"))
    source = package / "runtime/worker/scanner.py"
    assert python(tmp_path, "-c", "import blockalloc").returncode == 0  # with no manifest, as in a wheel
    check, name = runpy.run_path(str(package / "core/stalebuild.py")), str(source.relative_to(package))
    check["write_manifest"]({name: check["describe_source"](name)})
    code = f"""if True:
        import blockalloc as ba
        with open({str(source)!r}, "a") as file:
            file.write("# edited")
        print(ba.blocks({str(source)!r}).reduce(lambda batch: 1, max, workers=1))
    """
    assert python(tmp_path, "-c", code).stdout == "1\n"
    assert f"ImportError: blockalloc's build is stale: {source}" in python(tmp_path, "-c", "import blockalloc").stderr
