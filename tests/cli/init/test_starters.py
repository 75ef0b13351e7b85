"""Each starter policy, with the real tool, on a harmless change and on harmful ones."""

import os
import re

import pytest

from tests.cli.init.adopting import adopt, judge
from tests.support.programs import LLVM, llvm, program

pytestmark = pytest.mark.usefixtures("sandboxed_project")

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
# One test is known only to CTest, one's program only to the check target, and one must not link.
CMAKE_CHECK = """\
cmake_minimum_required(VERSION 3.21)
project(calc C)
enable_testing()
add_library(calc calc.c)
link_libraries(calc)
add_executable(adds EXCLUDE_FROM_ALL adds.c)
add_test(adds adds)
add_executable(helper EXCLUDE_FROM_ALL adds.c)
add_test(NAME wrapped COMMAND sh -c "PATH=. helper")
add_executable(unfinished EXCLUDE_FROM_ALL calc.c)
add_test(NAME refused COMMAND cmake --build . --target unfinished)
set_tests_properties(refused PROPERTIES WILL_FAIL ON)
add_custom_target(run-helper COMMAND helper)
add_custom_target(check COMMAND ctest)
add_dependencies(check helper run-helper)
"""
MESON = {
    "meson.build": """\
project('calc', 'c', default_options: ['b_ndebug=true'])
if get_option('tests')
  test('adds', executable('adds', 'adds.c', 'calc.c', build_by_default: false))
endif
""",
    "meson_options.txt": "option('tests', type: 'boolean', value: false)\n",
}
AUTOTOOLS = {
    "configure.ac": "AC_INIT([calc], [1])\nAM_INIT_AUTOMAKE([foreign no-dependencies])\n"
    "AC_PROG_CC\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n",
    "Makefile.am": "TESTS = never adds\ncheck_PROGRAMS = $(TESTS)\nadds_SOURCES = adds.c calc.c\n",
    "never.c": "int main(void) { return 1; }\n",
}
LIT = {
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.21)
project(calc NONE)
configure_file(sum.in sum)
configure_file(test/lit.site.cfg.py.in test/lit.site.cfg.py @ONLY)
""",
    "sum.in": "echo 5\n",
    "test/lit.site.cfg.py.in": """\
import lit.formats
config.name, config.suffixes, config.test_format = "calc", [".test"], lit.formats.ShTest()
config.test_source_root = "@CMAKE_SOURCE_DIR@/test"
config.test_exec_root = "@CMAKE_BINARY_DIR@/test"
config.substitutions.append(("%calc", "sh @CMAKE_BINARY_DIR@/sum"))
""",
    "test/adds.test": "RUN: %calc | FileCheck %s\nCHECK: 5\n",
}
MAKE = "prog: prog.sh\n\tsh -n $< && install $< $@\n"
RUST = (
    "pub fn add(a: u8, b: u8) -> u8 { a + b }\n#[test]\nfn adds() { assert_eq!(add(2, 3), 5); }\n"
)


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


def test_cmake_builds_the_tests_that_only_make_check_builds(project):
    program("cmake", "cmake")
    adopt(project, {"CMakeLists.txt": CMAKE_CHECK, "calc.c": ADD, "adds.c": TEST})
    verdicts, report = judge(project, {"calc.c": SUBTRACT})
    assert verdicts == ["FAIL"]
    assert re.findall(r"regressed +(\w+)", report) == ["adds", "wrapped"]
    assert "1 of 3 passed" in report


def test_lit_runs_the_suite_that_cmake_configures(project):
    program("cmake", "cmake")
    llvm("lit")
    project.env["PATH"] = f"{os.environ['PATH']}:{LLVM}"
    adopt(project, LIT)
    verdicts, report = judge(project, {"sum.in": "echo 6\n"})
    assert verdicts == ["FAIL"]
    assert "regressed  calc :: adds.test" in report


def test_meson_builds_the_tests_that_an_option_and_the_default_build_leave_out(project):
    program("meson", "meson")
    adopt(project, {**MESON, "calc.c": ADD, "adds.c": TEST})
    verdicts, report = judge(project, {"calc.c": SUBTRACT})
    assert verdicts == ["FAIL"]
    assert re.search(r"regressed +\S*adds", report)


def test_automake_builds_its_tests_and_one_that_always_fails_hides_no_other(project):
    program("automake", "automake")
    adopt(project, {**AUTOTOOLS, "calc.c": ADD, "adds.c": TEST})
    verdicts, report = judge(project, {"calc.c": SUBTRACT})
    assert verdicts == ["FAIL"]
    assert re.findall(r"regressed +(\w+)", report) == ["adds"]


def test_make_runs_the_tests_whatever_looks_up_to_date(project):
    adopt(project, {"Makefile": f"{MAKE}test: prog\n\t./prog\n", "prog.sh": "true\n"})
    shadowed = {"prog.sh": "false\n", "test/notes": "A folder is newer than its target.\n"}
    repaired, emptied = {"prog.sh": ":\n"}, {"Makefile": f"{MAKE}.PHONY: test\n"}
    assert judge(project, shadowed, repaired, emptied)[0] == ["FAIL", "PASS", "FAIL"]


def test_make_does_not_make_the_expected_output_again(project):
    rules = "test: prog expected\n\t./prog | diff - expected\nexpected:\n\t./prog > $@\n"
    adopt(project, {"Makefile": MAKE + rules, "prog.sh": "echo 5\n", "expected": "5\n"})
    assert judge(project, {"prog.sh": "echo 6\n"})[0] == ["FAIL"]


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
    assert re.search(r"regressed +.*adds", report)
