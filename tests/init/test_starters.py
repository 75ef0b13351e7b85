"""Each starter policy, with the real tool, on a harmless change and on harmful ones."""

import os
import re
import sysconfig
import venv
from pathlib import Path

import pytest

from stackqual.services.starters import write_policy
from stackqual.services.starters.project import Project
from tests.support.programs import program
from tests.support.sandbox import sandboxed_if_possible

ADD = "int add(int a, int b) { return a + b; }\n"
SUBTRACT = ADD.replace("+", "-")
TEST = "#include <assert.h>\nint add(int, int);\nint main(void) { assert(add(2, 3) == 5); }\n"
CMAKE = """\
cmake_minimum_required(VERSION 3.21)
project(calc C)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_library(calc calc.c)
option(CALC_BUILD_TESTS "Build the tests" OFF)
if(CALC_BUILD_TESTS)
  enable_testing()
  add_executable(adds adds.c)
  target_link_libraries(adds calc)
  add_test(NAME adds COMMAND adds)
endif()
"""
MAKE = "prog: prog.sh\n\tsh -n $< && install $< $@\n"
RUST = (
    "pub fn add(a: u8, b: u8) -> u8 { a + b }\n#[test]\nfn adds() { assert_eq!(add(2, 3), 5); }\n"
)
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


@pytest.fixture(autouse=True)
def _sandboxed(project):
    project.env |= sandboxed_if_possible()


def adopt(project, files):
    project.commit(files)
    written = write_policy(Project(project.path), force=False)
    project.commit({}, "Add a policy")
    return " ".join(written.warnings)


def judge(project, *changes):
    """One stack with a layer for each, from main's work tree. Their verdicts, and the report."""
    for number, files in enumerate(changes):
        project.branch(f"layer{number}", files, "HEAD")
    project.git("checkout", "-q", "main")
    report = project.run("check", f"layer{number}").stdout
    return re.findall(r"^layer\d +(\w+)", report, re.MULTILINE), report


def test_cmake_tests_behind_an_option_run_with_their_asserts(project):
    program("cmake", "cmake")
    adopt(project, {"CMakeLists.txt": CMAKE, "calc.c": ADD, "adds.c": TEST})
    verdicts, report = judge(project, {"calc.c": f"// Sums.\n{ADD}"}, {"calc.c": SUBTRACT})
    assert verdicts == ["PASS", "FAIL"]
    assert "regressed  adds" in report


def test_cmake_with_no_tests_says_so_and_runs_the_first_that_is_added(project):
    program("cmake", "cmake")
    empty = "cmake_minimum_required(VERSION 3.21)\nproject(calc NONE)\n"
    assert "only that it builds" in adopt(project, {"CMakeLists.txt": empty})
    failing = f"{empty}enable_testing()\nadd_test(NAME no COMMAND false)\n"
    verdicts, report = judge(project, {"README": "Calc\n"}, {"CMakeLists.txt": failing})
    assert verdicts == ["PASS", "FAIL"]
    assert "gate_failed" in report


def test_make_runs_the_tests_whatever_looks_up_to_date(project):
    adopt(project, {"Makefile": f"{MAKE}test: prog\n\t./prog\n", "prog.sh": "true\n"})
    shadowed = {"prog.sh": "false\n", "test/notes": "A folder is newer than its target.\n"}
    mended, emptied = {"prog.sh": ":\n"}, {"Makefile": f"{MAKE}.PHONY: test\n"}
    assert judge(project, shadowed, mended, emptied)[0] == ["FAIL", "PASS", "FAIL"]


def test_make_with_no_tests_fails_a_broken_build_beside_a_committed_program(project):
    makefile = MAKE.replace("prog.sh", "a.sh")
    assert "only that it builds" in adopt(project, {"Makefile": makefile, "a.sh": "true\n"})
    verdicts, report = judge(project, {"a.sh": ":\n"}, {"a.sh": "if\n", "prog": "old\n"})
    assert verdicts == ["PASS", "FAIL"]
    assert "build_failed" in report


def test_cargo(project):
    program("cargo", "cargo")
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\n[lib]\ndoctest = false\n'
    adopt(project, {"Cargo.toml": manifest, "src/lib.rs": RUST})
    wrong = RUST.replace("a + b", "a * b")
    verdicts, report = judge(project, {"src/lib.rs": f"// Sums.\n{RUST}"}, {"src/lib.rs": wrong})
    assert verdicts == ["PASS", "FAIL"]
    assert "test adds ... FAILED" in report


def test_pytest_never_tests_the_work_tree_that_is_installed_as_editable(project, tmp_path):
    venv.create(env := tmp_path / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": env}))
    # As setuptools does it: a hook that finds whatever the import path does not have.
    (packages / "editable.py").write_text(f"SOURCE = {str(project.path / 'src')!r}\n{EDITABLE}")
    (packages / "calc.pth").write_text("import editable\n")
    for name in ("pytest", "_pytest", "py.py", "iniconfig", "packaging", "pluggy*", "pygments"):
        for found in Path(pytest.__file__).parents[1].glob(name):
            (packages / found.name).symlink_to(found)
    project.env |= {
        "PATH": f"{env / 'bin'}:{os.environ['PATH']}",
        "STACKQUAL_SANDBOX": "off",  # It would hide the work tree.
    }
    adopt(project, PYTHON)
    wrong = {"src/calc/sums.py": "def add(a, b):\n    return a - b\n"}
    verdicts, report = judge(project, {"README": "Calc\n"}, wrong, {"src/calc/sums.py": None})
    assert verdicts == ["PASS", "FAIL", "FAIL"]
    assert "regressed  tests.test_sums::test_add" in report
    assert f"outside the pull: {project.path}/src/calc/sums.py" in report
