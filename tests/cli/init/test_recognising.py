"""What ``init`` writes for projects of many shapes, and where."""

import pytest

from stackqual.cli.init.policy import next_steps, write_policy
from stackqual.cli.init.project import Project
from stackqual.core.errors import StackqualError
from stackqual.gates.policy_file import parse_policy
from tests.support.repos import Repo

CTEST = "include(CTest)\nadd_test(NAME a COMMAND a)\n"
TEST = "def test_it(): pass\n"
MESON = "project('a')\ntest('a', a)\n"
MESON_PYTHON = '[build-system]\nbuild-backend = "mesonpy"\n'
CRATE = '[package]\nname = "a"\n'


def place(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def policy_for(folder, files):
    place(folder, files)
    return parse_policy(write_policy(Project(folder), force=False).path.read_text(), "starter")


@pytest.mark.parametrize(
    ("files", "gates"),
    [
        ({"CMakeLists.txt": CTEST, "Makefile": "test:\n", "a.c": ""}, ["ctest"]),
        ({"CMakeLists.txt": "include(CTest)\n# add_test(a)\n"}, ["cmake-build"]),
        ({"CMakeLists.txt": CTEST.upper(), "tests/test_cli.py": TEST}, ["ctest", "pytest"]),
        ({"Cargo.toml": CRATE, "Makefile": "release:\n"}, ["cargo-test"]),
        ({"Makefile": "check:\n", "a.c": "", "a_test.py": TEST}, ["make-test", "pytest"]),
        ({"GNUmakefile": "test := 1\nall:\n", "test_data.py": ""}, ["make-build"]),
        ({"makefile": "include a.mk\n", "a.mk": "\ufefflint test: a\r\n"}, ["make-test"]),
        ({"Makefile": "a:\n", "vendor/test_a.py": TEST}, ["make-build"]),
        ({"Makefile": "a:\n", "env/pyvenv.cfg": "", "env/test_a.py": TEST}, ["make-build"]),
        ({"CMakeLists.txt": "", "meson.build": MESON}, ["meson-test"]),
        ({"CMakeLists.txt": "", "Makefile": "test:\n", "a.c": ""}, ["make-test"]),
        ({"configure.ac": "", "Makefile.in": "test:\n"}, ["make-check"]),
        ({"configure.ac": "", "Makefile.am": "# TESTS = a\n"}, ["make-build"]),
        ({"pyproject.toml": MESON_PYTHON, "meson.build": "", "test_a.py": TEST}, ["pytest"]),
        ({"CMakeLists.txt": CTEST, "t/gtest/LICENSE": "", "t/gtest/a_test.py": TEST}, ["ctest"]),
        ({"py/setup.py": "", "tests/test_a.py": TEST}, ["pytest"]),
        (
            {'it\'s "é"/Cargo.toml': CRATE, "py/pytest.ini": "[pytest]\n", "py/a.py": TEST},
            ["cargo-test-it-s", "pytest-py"],
        ),
    ],
)
def test_the_gates(tmp_path, files, gates):
    assert list(policy_for(tmp_path, files).gates) == gates


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"Makefile": "check:\ntest:\n"}, "make -k test check"),
        ({"Makefile": "all:\n", "tests/Makefile": "check:\n"}, "make -k -C tests check"),
        ({"pytest.ini": "[pytest]\naddopts = -x\n", "a.py": TEST}, " --maxfail=0 "),
        ({"pytest.ini": "[pytest]\naddopts = --color=yes\n", "a.py": TEST}, " --color=no "),
        ({"t/lit.cfg": "", "t/a/lit.cfg": "", "u/Inputs/lit.cfg": "", "v/lit.cfg": ""}, "} t v"),
        ({"CMakeLists.txt": "", "t/CMakeLists.txt": CTEST}, "--test-dir build/t "),
        ({"CMakeLists.txt": CTEST, "build/notes": ""}, "--test-dir _build "),
        ({"app/a/__init__.py": "", "test_a.py": TEST}, "PYTHONPATH={tree}/app:{tree} "),
        ({"src/acme/a/__init__.py": "", "test_a.py": TEST}, "PYTHONPATH={tree}/src:{tree} "),
        ({"src/__init__.py": "", "tools/a.py": "", "test_a.py": TEST}, "PYTHONPATH={tree} "),
    ],
)
def test_the_command(tmp_path, files, words):
    (gate,) = policy_for(tmp_path, files).gates.values()
    assert words in gate.run


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"Makefile": "all: a test\ntest:\n"}, "make -B all -o test"),
        ({"Makefile": "all:\n", "configure": ""}, "sh configure &&\nmake -B all"),
        ({"configure.ac": "", "autogen.sh": ""}, "NOCONFIGURE=1 sh autogen.sh"),
        ({"configure.ac": "AC_ARG_ENABLE([unit-tests])"}, "./configure --enable-unit-tests"),
        ({"CMakeLists.txt": "", "CMakeOptions.txt": "option(NO_TESTS a)"}, "-DNO_TESTS=OFF"),
        ({"CMakeLists.txt": "", "t/CMakeLists.txt": f"project(t)\n{CTEST}"}, "-S t -B build/t"),
        ({"CMakeLists.txt": "", "b/CMakeCache.txt": "LLVM_DIR:PATH=/opt/a"}, "-DLLVM_DIR=/opt/a"),
        ({"setup.py": "setup(use_scm_version=True)", "test_a.py": TEST}, " -e ."),
        ({"setup.py": "", "a.py": "import importlib.metadata", "test_a.py": TEST}, " -e ."),
    ],
)
def test_the_build(tmp_path, files, words):
    assert words in policy_for(tmp_path, files).builds["default"].run


def test_options_that_are_not_for_the_ordinary_tests_are_left_alone(tmp_path):
    options = 'option(FUZZ_TESTS b)\noption(A_INSTALL_TESTS b)\nset(B_BUILD_TESTS 0 CACHE BOOL "")'
    files = {"CMakeLists.txt": f"project(a)\n{options}"}
    assert "_TESTS" not in policy_for(tmp_path, files).builds["default"].run


def test_of_two_build_systems_the_one_that_lists_more_tests_is_used_unless_asked(project):
    tests = {"tests/a.c": "", "tests/b.c": "", "Makefile.am": "TESTS = a b\n", "configure.ac": ""}
    project.commit({"CMakeLists.txt": CTEST, **tests})
    assert "stackqual init --force --tool cmake" in project.run("init").stdout
    assert "(gate ctest)" in project.run("init", "--force", "--tool", "cmake").stdout
    refused = project.run("init", "--force", "--tool", "meson")
    assert (refused.returncode, "no build for meson" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("files", "network"),
    [
        ({"Cargo.toml": f'{CRATE}[dependencies]\nb = {{ path = "b" }}\n'}, False),
        ({"Cargo.toml": f'{CRATE}[target.x.dev-dependencies]\nb = "1"\n'}, True),
        ({"Cargo.toml": "[workspace]\n", "a/Cargo.toml": '[dependencies]\nb = "1"\n'}, True),
        ({"CMakeLists.txt": CTEST}, False),
        ({"CMakeLists.txt": "FetchContent_Declare(a GIT_REPOSITORY a)\n"}, True),
    ],
)
def test_only_a_build_that_fetches_gets_the_network(tmp_path, files, network):
    policy = policy_for(tmp_path, files)
    assert policy.builds["default"].network == network
    assert bool(policy.builds["default"].infrastructure) == network  # An outage is no FAIL.
    assert not any(gate.network for gate in policy.gates.values())


def test_from_a_subfolder_it_writes_at_the_top_and_ignored_files_do_not_count(project):
    project.commit({"Cargo.toml": CRATE, "src/lib.rs": "", ".gitignore": "out\n"})
    place(project.path, {"out/test_a.py": TEST})
    assert project.run("init", "--repo", "src", "--home", project.home).returncode == 0
    assert list(parse_policy((project.path / "stackqual.toml").read_text(), "").gates) == [
        "cargo-test"
    ]
    assert project.git("status", "--porcelain") == "?? stackqual.toml"


def test_nothing_is_replaced_unasked_and_nothing_through_a_link(tmp_path):
    place(tmp_path, {"Makefile": "all:\n"})
    (policy := tmp_path / "stackqual.toml").symlink_to("shared.toml")
    for _ in ("dangling", "whole"):
        with pytest.raises(StackqualError, match="--force"):
            write_policy(Project(tmp_path), force=False)
        (tmp_path / "shared.toml").write_text("mine")
    write_policy(Project(tmp_path), force=True)
    assert "make -B all" in policy.read_text()
    assert (tmp_path / "shared.toml").read_text() == "mine"


def test_an_unknown_project_gets_an_example_and_keeps_its_policy(project):
    place(project.path, {"stackqual.toml": "mine"})
    done = project.run("init", "--force")
    example, _, error = done.stderr.partition("error: ")
    assert done.returncode == 2
    assert "has no CMakeLists" in error
    assert parse_policy(example, "example").gates
    assert (project.path / "stackqual.toml").read_text() == "mine"


def test_an_environment_that_is_not_active_is_named(tmp_path):
    place(tmp_path, {"test_a.py": TEST, ".venv/pyvenv.cfg": ""})
    (warning,) = write_policy(Project(tmp_path), force=False).warnings
    assert warning.endswith(f". {tmp_path}/.venv/bin/activate")


def test_the_next_steps_fit_the_repository(tmp_path):
    def commands(path):
        return [line for _, lines in next_steps(Project(path)) for line in lines]

    assert commands(tmp_path)[0] == "git init"
    repo = Repo(tmp_path / "a")
    assert commands(repo.path)[0].startswith("git add . ")
    repo.commit({"a": "a"})
    assert commands(repo.path)[0].startswith("git add stackqual.toml ")
    repo.git("branch", "-m", "develop")
    assert commands(repo.path)[-1] == "stackqual check --base develop"
    repo.git("branch", "master")
    assert commands(repo.path) == ["stackqual check --policy stackqual.toml", "stackqual check"]
