"""What ``init`` writes for projects of many shapes, and where."""

import pytest

from stackqual.domain.errors import StackqualError
from stackqual.gates.policy_file import parse_policy
from stackqual.services.starters import write_policy
from stackqual.services.starters.next_steps import next_steps
from stackqual.services.starters.project import Project
from tests.support.repos import Repo

CTEST = "include(CTest)\nadd_test(NAME a COMMAND a)\n"
TEST = "def test_it(): pass\n"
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
        ({"py/setup.py": "", "tests/test_a.py": TEST}, ["pytest"]),
        (
            {'it\'s "é"/Cargo.toml': CRATE, "py/pytest.ini": "[pytest]\n"},
            ["cargo-test-it-s", "pytest-py"],
        ),
    ],
)
def test_the_gates(tmp_path, files, gates):
    assert list(policy_for(tmp_path, files).gates) == gates


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"Makefile": "check:\ntest:\n"}, "make -B test check"),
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
