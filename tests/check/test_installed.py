"""With no ``fingerprint``, results are still keyed on the software that commands can see."""

import os
import shutil
import time

import pytest

from stackqual_workers.executors.installed import installed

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
        os.utime(root / name, (1000, 1000) if "lib64" in name else (time.time() - 60,) * 2)


def look(root):
    env = {
        "PATH": f"{root}/venv/bin:{root}/gcc/bin",
        "PYTHONPATH": f"{root}/modules",
        "LD_LIBRARY_PATH": f"{root}/loaded",
        "HOME": "/nowhere",
    }
    found = installed(env, [], [f"{root}/listed"], f"{root}/listed/own", time.monotonic())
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
        assert (now := look(root)) not in seen, name
        seen.append(now)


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
