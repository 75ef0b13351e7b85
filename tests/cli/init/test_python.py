"""The starter policies for Python, which must test the pull's code and no installed copy."""

import os
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.cli.init.adopting import adopt, judge
from tests.support.editable import install_editable

pytestmark = pytest.mark.usefixtures("sandboxed_project")

PYTHON = {
    "pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n',
    "src/calc/__init__.py": "",
    "src/calc/sums.py": "def add(a, b):\n    return a + b\n",
    "tests/test_sums.py": "from calc.sums import add\ndef test_add(): assert add(2, 3) == 5\n",
}
EDITABLE = """\
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(name, path, target=None):
        if name.startswith("calc"):
            return PathFinder.find_spec(name, [SOURCE + "/calc" * ("." in name)])

sys.meta_path.append(Finder)
"""
EXTENSION = {
    "setup.py": """\
from setuptools import Extension, setup
setup(name="calc", version="7", packages=["calc"], ext_modules=[Extension("calc.fast", ["fast.c"])])
""",
    "calc/__init__.py": "",
    "fast.c": """\
#include <Python.h>
static PyModuleDef fast = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) {
  PyObject *module = PyModule_Create(&fast);
  PyModule_AddIntConstant(module, "SUM", 2 + 3);
  return module;
}
""",
    "tests/test_fast.py": """\
from importlib.metadata import version
from calc.fast import SUM
from answers import FIVE
def test_sum(): assert SUM == FIVE
def test_version(): assert version("calc") == "7"
""",
}
TOOLS = ("pytest", "_pytest", "py.py", "iniconfig", "packaging", "pluggy*", "pygments")
BUILD_TOOLS = ("pip", "setuptools*", "_distutils_hack", "distutils-precedence.pth")


@pytest.fixture
def packages(project, tmp_path, monkeypatch):
    """The site-packages of the user's active environment."""
    venv.create(env := tmp_path / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": env}))
    installed = Path(pytest.__file__).parents[1]
    for found in (found for name in (*TOOLS, *BUILD_TOOLS) for found in installed.glob(name)):
        (packages / found.name).symlink_to(found)
    monkeypatch.setenv("PATH", f"{env / 'bin'}:{os.environ['PATH']}")
    project.env["STACKQUAL_SANDBOX_PATHS"] = str(installed)
    return packages


def test_pytest_never_tests_the_work_tree_that_is_installed_as_editable(project, packages):
    # As setuptools does it: a hook that finds whatever the import path does not have.
    (packages / "editable.py").write_text(f"SOURCE = {str(project.path / 'src')!r}\n{EDITABLE}")
    (packages / "calc.pth").write_text("import editable\n")
    project.env["STACKQUAL_SANDBOX"] = "off"  # It would hide the work tree.
    adopt(project, PYTHON)
    wrong = {"src/calc/sums.py": "def add(a, b):\n    return a - b\n"}
    verdicts, report = judge(project, {"README": "Calc\n"}, wrong, {"src/calc/sums.py": None})
    assert verdicts == ["PASS", "FAIL", "FAIL"]
    assert "regressed  tests.test_sums::test_add" in report
    assert f"outside the pull: {project.path}/src/calc/sums.py" in report


def test_an_extension_is_built_and_tested_with_an_editable_dependency(project, packages, tmp_path):
    (dependency := tmp_path / "answers").mkdir()
    (dependency / "answers.py").write_text("FIVE = 5\n")
    install_editable(packages, "answers", dependency)
    # The hooks of meson-python and scikit-build-core come before the import path.
    hook = "import sys; sys.modules['calc'] = None\n"
    install_editable(packages, "calc", project.path, ("calc.pth", hook))
    adopt(project, EXTENSION)
    verdicts, report = judge(project, {"fast.c": EXTENSION["fast.c"].replace("2 + 3", "2 * 3")})
    assert verdicts == ["FAIL"]
    assert "1 of 2 passed" in report
    assert "regressed  tests.test_fast::test_sum: assert 6 == 5" in report
