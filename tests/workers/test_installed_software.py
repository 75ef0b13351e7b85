"""With no ``fingerprint``, results are still keyed on the software that commands can see."""

import os
import shutil
import time

import pytest

from stackqual_workers.executors.environment import software_digests
from tests.support.editable import install_editable

SITE = "venv/lib/python3.12/site-packages"
MACHINE = {
    "gcc/bin/cc": "#!/bin/sh\n# 1\n",
    "gcc/lib/libm.so.6": "1",
    "gcc/lib/gcc/specs": "1",
    "gcc/libexec/gcc/x86_64-linux-gnu/14/cc1": "1",
    "gcc/include/eigen3/Eigen/Core": "1",
    **{f"gcc/lib64/lib{n}.so": "1" for n in range(60)},
    "venv/bin/python3": "#!/bin/sh\n",
    "venv/pyvenv.cfg": "",
    f"{SITE}/dep/__init__.py": "1",
    f"{SITE}/dep-1.0.dist-info/RECORD": "dep/__init__.py,sha256=1,1\r\n",
    f"{SITE}/module.py": "1",
    f"{SITE}/by_hand/inner/core.py": "1",
    "modules/helper.py": "1",
    "loaded/libblas.so": "1",
    "listed/rocm/lib/libhip.so": "1",
    "listed/license.dat": "1",
    # So many files come first that they use up a folder's usual budget.
    **{f"{top}/m{n}.py": "" for top in ("modules/clone", "pyenv/shims") for n in range(310)},
    "modules/clone.egg-info/PKG-INFO": "",
    "modules/clone/__init__.py": "",
    "modules/clone/tables.json": "1",
    "modules/clone/cache/deep.py": "1",
    "pyenv/versions/3.12/lib/python3.12/site-packages/module.py": "1",
}
NO_SOFTWARE = [
    f"{SITE}/dep/__pycache__/a.pyc",
    "gcc/bin/calls",
    "gcc/lib/build.log",
    "gcc/share/doc/news",
    "listed/results/today.csv",
    "listed/own/trees/a.so",
]


def write(root, name, text):
    (path := root / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755 if text.startswith("#!") else 0o644)


def install(root):
    for name, text in MACHINE.items():
        write(root, name, text)
        is_few = not any(many in name for many in ("lib64", "modules/", "shims"))
        os.utime(root / name, (time.time() - 60 if is_few else 1000,) * 2)


def look(root):
    env = {
        "PATH": f"{root}/venv/bin:{root}/gcc/bin:{root}/pyenv/shims",
        "PYTHONPATH": f"{root}/modules",
        "LD_LIBRARY_PATH": f"{root}/loaded",
        "HOME": "/nowhere",
    }
    found = software_digests(env, [], [f"{root}/listed"], f"{root}/listed/own", time.monotonic())
    return {place: digest for place, digest in found.items() if place.startswith(str(root))}


def test_any_change_of_software_shows_and_nothing_else_does(tmp_path):
    install(root := tmp_path / "machine")
    seen = [look(root)]
    for name in NO_SOFTWARE:
        write(root, name, "1")
        assert look(root) == seen[0], name
    shutil.rmtree(root)
    install(root)
    assert look(root) == seen[0], "the same software, installed at another time"

    changed = [name for name in MACHINE if "1" in MACHINE[name] and "lib64" not in name]
    for name in [*changed, "gcc/lib64/lib7.so", f"{SITE}/new/__init__.py", "gcc/bin/new"]:
        write(root, name, MACHINE.get(name, "#!/bin/sh\n").replace("1", "2"))
        seen.append(look(root))
        assert seen[-1] not in seen[:-1], name


@pytest.mark.parametrize(
    ("name", "value", "file", "counts"),
    [
        ("HOME", "@", ".local/lib/python3.12/site-packages/module.py", True),
        ("CC", "ccache @/bin/cc -m64", "libexec/cc1", True),
        ("CFLAGS", "-O2 -I@/headers", "headers/a.h", True),
        ("JAVA_HOME", "@", "lib/modules", True),
        ("CARGO_HOME", "@", "git/checkouts/a/build.sh", False),
        ("CCACHE_DIR", "@", "lib/a.o", False),
        ("GOPATH", "@", "pkg/mod/a/a.h", False),
    ],
)
def test_without_a_sandbox_commands_see_more(tmp_path, name, value, file, counts):
    write(tmp_path, "bin/cc", "#!/bin/sh\n")
    env = {"PATH": "/nowhere", "HOME": "/nowhere", name: value.replace("@", str(tmp_path))}

    def look():
        found = software_digests(env, [], [], "/nowhere", time.monotonic(), sandboxed=False)
        return {place: found[place] for place in found if place.startswith(str(tmp_path))}

    before = look()
    write(tmp_path, file, "1")
    assert (look() != before) == counts


@pytest.mark.parametrize("at_first", ["present", "missing"])
def test_a_result_is_not_reused_once_what_a_command_starts_has_changed(project, at_first):
    """The pull needs a helper that its script starts, and that the policy does not name."""
    folder = project.marks / "bin"
    write(folder, "other", "#!/bin/sh\n")
    if at_first == "present":
        write(folder, "helper", "#!/bin/sh\nexit 0\n")
    project.env = {"PATH": f"{folder}:/usr/bin:/bin"}
    project.start('[gates.unit]\nkind = "command"\nrun = "sh test.sh"\n', **{"test.sh": "true"})
    project.pull(1, {"test.sh": "echo >> $MARKS/runs; helper 2> /dev/null"})
    before, after = (0, 1) if at_first == "present" else (1, 0)
    assert project.check(1).exit == before
    runs = len(project.marked("runs"))
    assert (project.check(1).exit, len(project.marked("runs"))) == (before, runs)

    write(folder, "helper", f"#!/bin/sh\nexit {after}\n")
    assert project.check(1).exit == after


def test_without_a_sandbox_an_editable_dependency_counts_and_the_work_tree_does_not(project):
    write(project.marks, "venv/bin/python3", "#!/bin/sh\n")
    write(project.marks, "venv/pyvenv.cfg", "home = /nowhere")
    write(project.marks, "dep/dep.py", "1")
    install_editable(project.marks / SITE, "dep", project.marks / "dep")
    install_editable(project.marks / SITE, "own", project.path)
    project.env = {"PATH": f"{project.marks}/venv/bin:/usr/bin:/bin"}
    project.start('[gates.unit]\nkind = "command"\nrun = "grep 1 $MARKS/dep/dep.py >>$MARKS/runs"')
    project.pull(1, {"own.py": "1"})
    assert project.check(1).exit == 0
    runs = project.marked("runs")
    write(project.path, "draft.py", "1")
    assert (project.check(1).exit, project.marked("runs")) == (0, runs)
    write(project.marks, "dep/dep.py", "2")
    assert project.check(1).exit != 0


def test_a_build_that_installs_its_code_for_both_sides_does_not_pass(project):
    write(project.marks, "bin/other", "#!/bin/sh\n")
    project.env = {"PATH": f"{project.marks}/bin:/usr/bin:/bin"}
    policy = '[builds.default]\nrun = "install app $MARKS/bin"\n'
    project.start(f'{policy}[gates.unit]\nkind = "command"\nrun = "app"', app="#!/bin/sh\n")
    project.pull(1, {"app": "#!/bin/sh\nexit 1\n"})
    document = project.check(1)
    assert (document.exit, document.codes) == (3, ["infrastructure"])
    assert "a build must install only into its tree" in document.message


def test_a_search_path_that_a_command_sets_itself_counts(project):
    write(project.marks, "modules/dep.py", "1")
    run = f"PYTHONPATH={project.marks}/modules sh test.sh"
    project.start(f'[gates.unit]\nkind = "command"\nrun = "{run}"', **{"test.sh": "true"})
    project.pull(1, {"test.sh": "grep 1 $PYTHONPATH/dep.py"})
    assert project.check(1).exit == 0
    write(project.marks, "modules/dep.py", "2")
    assert project.check(1).exit == 1
