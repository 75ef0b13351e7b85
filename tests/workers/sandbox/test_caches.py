"""What builds keep for later builds, and whom it reaches."""

import json
import shutil
import subprocess

import pytest

from tests.support.programs import program

SEEN = """
[builds.default]
run = "sh build.sh {cache}/notes"
caches = ["notes", "ccache"]

[gates.unit]
kind = "command"
run = "sh unit.sh {cache}/notes"
"""
NOTE = (
    'ls "$1" > seen; ls "$CCACHE_DIR" > compiled; touch "$1/$(cat who)" "$CCACHE_DIR/$(cat who)"\n'
)
NOTE += "echo $(cat who): $(cat seen) / $(cat compiled)\n"
COMPILED = """
[builds.default]
run = "sh -e build.sh"
caches = {caches}

[gates.unit]
kind = "command"
run = "./program"
"""
COMPILE = """
cc -g -Ifirst -Isecond -c "$PWD/main.c"
cc -g -c "$PWD/other.c"
cc main.o other.o -o program
"""
SOURCES = {
    "main.c": '#include "status.h"\nint main(void) { return STATUS; }\n',
    "other.c": "int other;\n",
    "first/README.md": "",
    "second/status.h": "#define STATUS 0\n",
}


@pytest.fixture(params=["boxed", "project"])
def either(request):
    return request.getfixturevalue(request.param)


def log_of(project, document, side="candidate"):
    (blob,) = [build["log"] for build in document["builds"] if build["side"] == side]
    return next(project.home.glob(f"blobs/**/*{blob[2:]}")).read_text()


def said(project, document, side="candidate"):
    return log_of(project, document, side).splitlines()[1]


def test_what_a_pull_writes_reaches_only_its_revisions_and_the_pulls_above_it(boxed):
    boxed.start(SEEN, who="main", **{"build.sh": NOTE, "unit.sh": 'touch "$1/gate"'})
    boxed.pull(1, {"who": "poison"})
    boxed.pull(2, {"who": "above"}, start="pr1", base="pr1")
    assert said(boxed, boxed.check(2)) == "above: main poison / main poison"
    boxed.pull(3, {"who": "beside"})
    assert said(boxed, boxed.check(3)) == "beside: main / main"
    boxed.pull(1, {"who": "revised"})
    assert said(boxed, boxed.check(1)) == "revised: main poison / main poison"

    boxed.pull(2, {"who": "alone"})
    assert said(boxed, boxed.check(2)) == "alone: main / main"
    # The target's tree is now that of pull 1, whose build had read the poison.
    boxed.squash(1)
    boxed.pull(4, {"who": "later"})
    later = boxed.check(4)
    assert said(boxed, later, "baseline") == "revised: main / main"
    assert said(boxed, later) == "later: main revised / main revised"


def test_a_poisoned_cache_passes_no_other_pull_even_with_the_same_tree(boxed):
    build = 'test -e "$1/verdict" && cp "$1/verdict" verdict; sh hook.sh "$1"'
    files = {"build.sh": build, "unit.sh": "grep good verdict", "hook.sh": "", "verdict": "good"}
    boxed.start(SEEN, **files)
    boxed.pull(1, {"hook.sh": 'echo good > "$1/verdict"'})
    assert boxed.check(1)["verdict"] == "pass"
    for number, verdict in (1, "pass"), (2, "fail"):
        boxed.pull(number, {"verdict": "bad"})
        assert boxed.check(number)["verdict"] == verdict


def test_a_gate_sees_the_cache_that_its_build_left_and_never_another_gates_writes(either):
    spoil = 'test $(ls "$1") = $(cat who) && echo spoilt > "$1/$(cat who)" && touch "$1/gate"'
    second = '[gates.second]\nkind = "command"\nrun = "sh unit.sh {cache}/notes # again"\n'
    build = 'rm -f "$1"/*; touch "$1/$(cat who)"'
    unit = f'test ! -s "$1/$(cat who)" && {spoil}'
    either.start(SEEN + second, who="main", **{"build.sh": build, "unit.sh": unit})
    either.pull(1, {"who": "one"})
    assert either.check(1)["verdict"] == "pass"


def hits(project, document):
    lines = log_of(project, document).splitlines()
    counts = dict(line.split("\t") for line in lines if "\t" in line)
    return [int(counts[n]) for n in ("direct_cache_hit", "preprocessed_cache_hit", "cache_miss")]


def test_ccache_compiles_only_what_changed_and_misses_no_new_header(either):
    program("ccache", "ccache")
    build = f"ccache -z; sh generate.sh\n{COMPILE}\nccache --print-stats"
    policy = COMPILED.format(caches='["ccache", "sccache"]')
    either.start(policy, **SOURCES, **{"build.sh": build, "generate.sh": ""})
    either.pull(1, {"other.c": "int changed;\n"})
    checked = either.check(1)
    assert (checked["verdict"], hits(either, checked)) == ("pass", [1, 0, 1])
    hiding = "#define STATUS 1\n"
    either.pull(2, {"first/status.h": hiding})
    either.pull(3, {"generate.sh": f"printf '{hiding}' > first/status.h"})
    for number in 2, 3:
        checked = either.check(number)
        assert (checked.codes, hits(either, checked)) == (["gate_failed"], [0, 1, 1])


@pytest.mark.parametrize("cache", ["ccache", "sccache"])
def test_an_edit_to_a_file_that_the_assembler_reads_gives_no_old_object(boxed, cache):
    program(cache, cache)
    files = {
        "build.sh": 'cp b.in b.c; for f in *.[Sc]; do cc -c "$f"; done; cc *.o -o program',
        "a.S": '.data\n.globl a\na: .include "value"\n',
        "b.in": '#include "outer.h"\n',
        "outer.h": '#include "inner.h"\n',
        "inner.h": r'asm(".data; .globl b; b: .include \"value\"; .text");',
        "c d.c": r'asm(".data; .globl c; c: .incbin \"data\"; .text");',
        "main.c": "extern char a, b, c; int main(void) { return a != b || b != c || c != V; }",
    }

    def holding(digit):
        main = files["main.c"].replace("V", f"'{digit}'")
        return {"value": f'.ascii "{digit}"\n', "data": digit, "main.c": main}

    boxed.start(COMPILED.format(caches=f'"{cache}"\nnetwork = true'), **files | holding("0"))
    boxed.pull(1, holding("1"))
    assert boxed.check(1)["verdict"] == "pass"


def test_sources_that_embed_a_file_or_import_a_module_go_to_the_compiler_alone(project):
    program("ccache", "ccache")
    more = "cc -c embeds.c; cc -fmodules-ts -c other.c -o module.o"
    build = f"ccache -z\n{COMPILE}{more}\nccache --print-stats"
    files = {"build.sh": build, "embeds.c": '#if 0\n#embed "data.bin"\n#endif\n'}
    project.start(COMPILED.format(caches='"ccache"'), **SOURCES, **files)
    project.pull(1, {"data.bin": ""})
    assert hits(project, project.check(1)) == [2, 0, 0]


def test_sccache_takes_the_compilers_if_ccache_does_not(boxed):
    program("sccache", "sccache")
    build = f"{COMPILE}\nsccache cc -c other.c\nsccache --show-stats --stats-format json; echo"
    policy = COMPILED.format(caches='"sccache"\nnetwork = true')
    boxed.start(policy, **SOURCES, **{"build.sh": build})
    boxed.pull(1, {"other.c": "int changed;\n"})
    checked = boxed.check(1)
    assert checked["verdict"] == "pass"
    log = log_of(boxed, checked, "candidate")
    stats = [line for line in log.splitlines() if line.startswith("{")]
    assert len(stats) == 1, log
    counts = json.loads(stats[0])["stats"]["cache_hits"]["counts"]
    assert sum(counts.values()) >= 1


def test_tools_find_their_folders_and_one_that_is_not_installed_is_left_out(project, tmp_path):
    (tools := tmp_path / "bin").mkdir()
    for name in "sh", "cc", "as", "ld":
        (tools / name).symlink_to(shutil.which(name))
    names = {"CCACHE_DIR": "ccache", "SCCACHE_DIR": "sccache"}
    names |= {"CARGO_HOME": "cargo", "PIP_CACHE_DIR": "pip"}
    found = "".join(f'test "${key}" -ef "$CCACHE_DIR/../{name}"\n' for key, name in names.items())
    build = f'{found}test -z "$RUSTC_WRAPPER"\n{COMPILE}'
    caches = f'{list(names.values())}\nenv = {{ PATH = "{tools}" }}'
    project.start(COMPILED.format(caches=caches), **SOURCES, **{"build.sh": build})
    project.pull(1, {"other.c": "int changed;\n"})
    assert project.check(1)["verdict"] == "pass"


def test_caches_stay_within_the_limit_and_gc_removes_old_ones(project):
    def size():
        files = (project.home / "caches").rglob("*")
        return sum(file.stat().st_size for file in files if file.is_file())

    build = 'rm -f "$1"/*; head -c 400000 /dev/urandom > "$1/big"'
    project.env["STACKQUAL_CACHE_GB"] = "0.001"
    project.start(SEEN, **{"build.sh": build, "unit.sh": 'test -s "$1/big"'})
    project.pull(1, {"a": ""})
    project.pull(2, {"b": ""}, start="pr1", base="pr1")
    assert project.check(2)["verdict"] == "pass"
    assert 400_000 < (before := size()) < 1_000_000

    assert "caches" not in project.run("gc").stdout
    project.env["STACKQUAL_RETENTION_DAYS"] = "0"
    assert "kB of build caches" in project.run("gc", "--dry-run").stdout
    assert size() == before
    assert json.loads(project.run("gc", "--json").stdout)["cache_bytes"] >= before
    assert size() == 0
    project.pull(2, {"c": ""}, start="pr1", base="pr1")
    assert project.check(2)["verdict"] == "pass"


def test_an_incremental_build_starts_from_the_layer_below(either):
    policy = '[builds.default]\nrun = "sh build.sh"\nincremental = true\n'
    gate = '[gates.unit]\nkind = "command"\nrun = "cmp a a.out && cmp b b.out && cmp c c.out"\n'
    build = """
        for f in a b c; do
            if ! test -e $f.out || test $f -nt $f.out; then cp $f $f.out; made="$made $f"; fi
        done
        echo made $made
    """
    either.start(policy + gate, a="0", b="0", c="0", **{"build.sh": build})
    either.pull(1, {"a": "1"})
    either.pull(2, {"b": "2"}, start="pr1", base="pr1")
    either.pull(3, {"c": "3"}, start="pr2", base="pr2")
    checked = either.check(3)
    assert checked["verdict"] == "pass"
    assert [said(either, checked, side) for side in ("baseline", "candidate")] == [
        "made b",
        "made c",
    ]
    either.pull(3, {"a": "4"}, start="pr2", base="pr2")
    checked = either.check(3)
    assert (checked["verdict"], said(either, checked)) == ("pass", "made a")


def test_an_incremental_build_keeps_no_product_of_a_removed_file(either):
    policy = '[builds.default]\nrun = "make"\nincremental = true\n'
    gate = '[gates.unit]\nkind = "command"\nrun = "grep needed library"\n'
    rules = "library: $(subst .in,.out,$(wildcard *.in))\n\tcat $^ > $@\n%.out: %.in\n\tcp $< $@\n"
    either.start(policy + gate, Makefile=rules, README="", **{"a.in": "needed", "b.in": ""})
    either.pull(1, {"README": None})
    assert "up to date" in said(either, either.check(1))
    either.pull(2, {"a.in": None})
    assert either.check(2).codes == ["gate_failed"]


def test_a_kept_script_finds_the_cache(either, tmp_path):
    files = {"build.sh": 'cp who "$1"', "unit.sh": 'cat "$1/who"; test "$(cat who)" = main'}
    either.start(SEEN, who="main", **files)
    either.pull(1, {"who": "one"})
    either.run_on_pulls("repro", 1, "--gate", "unit", "--keep", keep := tmp_path / "kept")
    shutil.rmtree(either.home / "trees")
    again = subprocess.run([keep / "candidate/run.sh"], capture_output=True, text=True)
    assert (again.returncode, again.stdout, again.stderr) == (1, "one", "")


def test_a_failed_build_is_run_again_without_what_its_pull_saved(project):
    build = 'test ! -e "$1/spoilt" && sh hook.sh "$1"'
    project.start(SEEN, **{"build.sh": build, "hook.sh": "", "unit.sh": ""})
    project.pull(1, {"hook.sh": 'touch "$1/spoilt"'})
    assert project.check(1)["verdict"] == "pass"
    project.pull(1, {"README": ""})
    assert project.check(1).codes == ["build_failed"]
    assert project.check(1, "--rerun")["verdict"] == "pass"
