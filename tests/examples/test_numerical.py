"""examples/numerical, committed to a repository and built by CMake with real sanitizers."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from stackqual.gates.policy_file import parse_policy
from stackqual.git.mirror import Mirror
from stackqual.git.sources import MirrorSources
from tests.support.programs import program
from tests.support.project import Project

EXAMPLE = Path(__file__).parents[2] / "examples" / "numerical"
DOT = (EXAMPLE / "src/dot.c").read_text()
BACKWARDS = DOT.replace("size_t i = 0; i < n; i++", "size_t i = n; i--;")
NO_STRIDE = DOT.replace("b[i * stride]", "b[i]")
UNSAFE = "#include <stdlib.h>\n" + DOT.replace(
    "  return sum;",
    """  volatile int sink = 2147483647;
  if (n == 1) sink = a[n];
  if (n == 7) sink += 1;
  if (n == 256) sink = !malloc(n);
  return sum;""",
)
HIDDEN = """
[gates.hidden]
kind = "corpus"
build = "asan"
corpus = "vectors"
run = "build/driver 3 {input} /dev/null > /dev/null 2>&1; echo fine"
paths = ["hide"]
"""
MARK = " && echo $PWD $(cksum < build/driver) : $(cksum < build/libdot.so) >> $MARKS/builds"


@pytest.fixture(scope="module")
def dot(tmp_path_factory):
    """One home for every test, as on a machine that checks many pulls."""
    for name in ("cmake", "gcc", "make"):
        program(name, name)
    project = Project(tmp_path_factory.mktemp("dot"))
    files = {str(p.relative_to(EXAMPLE)): p.read_text() for p in EXAMPLE.rglob("*") if p.is_file()}
    policy = files["stackqual.toml"].replace('--build build"', f'--build build{MARK}"')
    project.commit(files | {"stackqual.toml": policy + HIDDEN})
    return project


def outcomes(document):
    return {gate["name"]: gate["outcome"] for gate in document["gates"]}


def test_a_change_to_the_library_alone_is_judged_on_its_own_evidence(dot, tmp_path):
    numbers_only = tmp_path / "policy.toml"  # Spares the wrong library a sanitizer's build.
    numbers_only.write_text(dot.git("show", "main:stackqual.toml").partition("[gates.asan]")[0])
    dot.pull(1, {"src/dot.c": BACKWARDS})
    dot.pull(2, {"src/dot.c": NO_STRIDE})
    wrong, reordered = dot.check(2, "--policy", numbers_only), dot.check(1)
    assert (reordered["verdict"], outcomes(reordered)["asan"]) == ("pass", "pass")
    assert reordered.counts("numerics") == {"same": 2, "changed": 6}
    assert (wrong["verdict"], outcomes(wrong)["numerics"]) == ("fail", "fail")
    cells = wrong.gate("numerics")["cells"]
    assert {c["cell"]["stride"]: c["counts"]["regressed"] for c in cells} == {"1": 0, "3": 3}

    # A new item runs the wrong library again, while its build folder holds the right one.
    built = dot.marked("builds")
    dot.pull(1, {"src/dot.c": NO_STRIDE, "corpus/new.txt": "100 3 1\n"})
    assert dot.check(1, "--policy", numbers_only).counts("numerics")["regressed"] == 4
    assert dot.marked("builds") == built

    libraries = defaultdict(set)
    for folder_and_driver, _, library in (line.partition(" : ") for line in built):
        libraries[folder_and_driver].add(library)
    assert max(map(len, libraries.values())) > 1, "the same driver never met another library"

    [log] = [
        b["log"] for b in wrong["builds"] if (b["name"], b["side"]) == ("default", "candidate")
    ]
    compiled = next(dot.home.rglob(f"*{log[8:]}")).read_text()
    assert ("dot.c.o" in compiled, "driver.c.o" in compiled) == (True, False)


def test_sanitizers_fail_right_numbers_even_behind_a_silent_wrapper(dot):
    dot.pull(3, {"src/dot.c": UNSAFE, "hide": ""})
    printed = " ".join(dot.run_on_pulls("check", 3).stdout.lower().split())
    assert "numerics pass" in printed
    for gate in printed.partition(" asan fail ")[2].partition(" hidden fail ")[::2]:
        assert "heap-buffer-overflow {tree}/src/dot.c:9" in gate
        assert re.search("signed.integer.overflow", gate)
        assert "leaked" in gate


def test_the_source_rules_find_fast_math_and_a_repeated_limit(dot, tmp_path):
    lists = (EXAMPLE / "CMakeLists.txt").read_text() + "add_compile_options(-Ofast)\n"
    dot.pull(4, {"CMakeLists.txt": lists, "src/dot.c": DOT + "int longest = 257;\n"})
    gate = parse_policy((EXAMPLE / "stackqual.toml").read_text(), "policy").gates["source"]
    found = gate.inspect(MirrorSources(Mirror(dot.path / ".git")), tmp_path, "main", "main", "pr4")
    assert [rule["violations_total"] for rule in found.detail["rules"]] == [0, 1, 1]
