"""Every policy in the manual is read, and those of the reference judge a small project."""

import os
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from stackqual.core.errors import PolicyError
from stackqual.gates.policy_file import parse_policy
from tests.docs.manual import NAMES, page
from tests.support.assembly import kernel

[EXAMPLE] = page("docs/reference/policy.md").blocks("toml")
GUIDE = "docs/contributing.md"


def completed(block):
    """A block with no corpus is a fragment. It gets the build and the corpus of the example in
    policy.md, and a gate that has no kind gets the keys of the gate of its name there."""
    tables = tomllib.loads(block)
    if "corpora" in tables:
        return block
    example = {part.partition("\n")[0]: part for part in EXAMPLE.split("\n\n")}
    added = [example["[corpora.objects]"]]
    if "default" not in tables.get("builds", {}):
        added.append(example["[builds.default]"])
    for name, gate in tables.get("gates", {}).items():
        if "kind" not in gate and (header := f"[gates.{name}]") in block:
            block = block.replace(header, example[header])
        elif "kind" not in gate:
            added.append(example[header])
    return "\n\n".join([block, *added])


@pytest.mark.parametrize("name", [name for name in NAMES if page(name).blocks("toml")])
def test_the_reader_takes_every_block(name):
    blocks = page(name).blocks("toml")
    if name == GUIDE:  # tests/gates/test_new_kind.py registers its kind, and runs that one block.
        assert len(blocks) == 1
        return
    for block in blocks:
        assert parse_policy(completed(block), name).gates


@pytest.mark.parametrize(
    "block", ["[gates.numerics]\nworkers = 1", "[[gates.rewriter.rules]]\nx=1"]
)
def test_completing_a_fragment_hides_no_mistake(block):
    with pytest.raises(PolicyError, match="is not a known key"):
        parse_policy(completed(block), "page")


def script(body):
    return f"#!/bin/sh\n{body}\n"


def rewriter(before=""):
    return {"src/rewrite": script(f'{before}\ncp "$1" "$2"')}


def generating(instruction):
    """It appends a bank switch after the instruction, once."""
    return rewriter(
        f'grep -aq set_vgpr "$1" || {{ cp "$1" "$2"\n'
        f'printf "\\nasm {instruction}\\nasm s_set_vgpr_msb 0\\n" >> "$2"; exit; }}'
    )


def compiler(prints, comment=""):
    """It writes a program that prints a word, and that has a time stamp in a comment."""
    program = f"#!/bin/sh\\necho {prints} # built at $(date +%S:%N)"
    return script(f'for last; do :; done\nprintf "{program}" > "$last"; chmod +x "$last"{comment}')


def llc(cycles, spills=0):
    assembly = f"{kernel(spills)}; estimated cycles: {cycles}\n"
    return {"src/llc": script(f"cat > \"$4\" <<'END'\n{assembly}END")}


def bench(tops):
    return {"src/bench": script(f'echo gemm {tops} TOPS > "$2"')}


ELF = Path(shutil.which("true")).read_bytes()
LL, HEADER = "llvm/test/CodeGen/add.ll", "llvm/lib/Target/AMDGPU/SIDefines.h"
PROJECT = {
    "Makefile": "all:\n\tmkdir -p bin && cp src/rewrite src/bench src/cc src/llc bin/\n",
    **rewriter(),
    **bench(100),
    **llc(cycles=100),
    "src/cc": compiler("right"),
    "corpus/plain.hsaco": ELF,
    # One float32, which the bytes that a rewrite appends to an object can change in one bank.
    "tools/emulate": script(
        'if [ $1 = --via ]; then "$2" "$4" "$TMPDIR/new" && set -- $3 "$TMPDIR/new" "$5"; fi\n'
        'if grep -aq "wrong in bank $1" "$2"; then printf 2222; else printf 1111; fi > "$3"'
    ),
    "tests/sums.sh": "true\n",
    "llvm/utils/update_llc_test_checks.py": script(
        'shift 3; for file; do sed -i "2s/.*/CHECK: $(head -1 "$file")/" "$file"; done'
    ),
    LL: "add\nCHECK: add\n",
    HEADER: "0xBF86\n",
}
PROGRAMS = {
    "cc": "echo cc 1.0",
    "gcc": compiler("right"),
    "clang-format": 'shift 2; ! grep -n "  " "$@"',
    "pytest": 'sh tests/sums.sh || failure="<failure/>"\n'
    'echo "<testsuite><testcase name=\'sums\'>$failure</testcase></testsuite>" > "${1#*=}"\n'
    'test -z "$failure"',
    "llvm-objdump": 'shift; for file; do printf "\\n%s:\\tfile format elf64-amdgpu\\n\\n" "$file"\n'
    'printf "Disassembly of section .text:\\n\\n0000000000000100 <kernel>:\\n"\n'
    'printf "\\ts_nop 0 // 000000000100: BF800000\\n"\n'
    "sed -n 's,^asm \\(.*\\),\\t\\1 // 000000000104: BF860000,p' \"$file\"; done",
}
TRUNCATES = rewriter('head -c 200 "$1" > "$2"; exit')
MISCOMPUTES = rewriter('grep -aq bank "$1" || { echo wrong in bank 2 | cat "$1" - > "$2"; exit; }')

# By where the policy is, one stack: a harmless pull, then bad ones with the gate that fails each.
STORIES = {
    "README.md": (rewriter("# Copies."), [("rewrite", TRUNCATES)]),
    "docs/reference/policy.md": (
        {"src/wmma/mma.c": "int a;\n"},
        [("format", {"a.c": "int  a;\n"}), ("numerics", MISCOMPUTES)],
    ),
    "docs/reference/tests.md": ({"tests/sums.sh": ":\n"}, [("unit", {"tests/sums.sh": "false\n"})]),
    "docs/reference/gates.md#generated": (
        {LL: "sub\nCHECK: sub\n"},
        [("check-lines", {LL: "sub\nCHECK: add\n"})],
    ),
    "docs/reference/gates.md#source": (
        {"llvm/lib/a.cpp": "dbgs() << 1;\n"},
        [("source", {"llvm/lib/a.cpp": "std::cout << 1;\n"}), ("source", {"b.h": "0xBF86\n"})],
    ),
    "docs/reference/gates.md#corpus": (
        rewriter('grep -aq irreducible "$1" && exit 3')
        | {"corpus/loops/irreducible/loop.hsaco": ELF + b"irreducible"},
        [("rewriter", rewriter('grep -aq irreducible "$1" || exit 3'))],
    ),
    "docs/reference/changes.md#outputs-that-must-not-change": (
        {"src/cc": compiler("right", " # Tidied.")},
        [("asm", {"src/cc": compiler("other")})],
    ),
    "docs/reference/changes.md#a-text-reference": (
        {"src/cc": compiler("'right'")},
        [("programs", {"src/cc": compiler("wrong")})],
    ),
    "docs/reference/changes.md#limits": (
        llc(cycles=102),
        [("kernels", llc(cycles=102, spills=1)), ("kernels", llc(cycles=110, spills=1))],
    ),
    "docs/reference/gates.md#rules": (
        generating("s_wait_xcnt 0x0"),
        [("rewriter", generating("s_nop 0"))],
    ),
    "docs/reference/gates.md#benchmark": (bench(98), [("speed", bench(95))]),
}
EXTERNAL = "docs/reference/gates.md#external"


def adopt(project, where, tmp_path):
    (programs := tmp_path / "programs").mkdir()
    for name, body in PROGRAMS.items():
        (programs / name).write_text(script(body))
        (programs / name).chmod(0o755)
    project.env["PATH"] = f"{programs}:{os.environ['PATH']}"
    [block] = page(where).blocks("toml")
    project.commit(PROJECT | {"stackqual.toml": completed(block)})


@pytest.mark.parametrize("where", STORIES)
def test_it_runs_and_passes_a_harmless_pull_and_fails_a_bad_one(where, project, tmp_path):
    adopt(project, where, tmp_path)
    harmless, bad = STORIES[where]
    for number, files in enumerate([harmless, *(files for _, files in bad)]):
        project.branch(f"layer{number}", files, "HEAD")
    done = project.run("check")
    verdicts = re.findall(r"^layer\d +(\w+)", done.stdout, re.M)
    assert (done.returncode, verdicts) == (1, ["PASS", *["FAIL"] * len(bad)]), done.stdout
    failed = re.findall(r"^  (\S+) +FAIL", done.stdout, re.M)
    assert failed == [gate for gate, _ in bad], done.stdout


def test_the_external_gate_runs_and_awaits_a_lab(project, tmp_path):
    adopt(project, EXTERNAL, tmp_path)
    project.branch("work", {"src/wmma/mma.c": "int a;\n"})
    document = project.check()
    assert (document.exit, document.codes) == (3, ["evidence_missing"])


def test_no_policy_of_the_reference_is_left_out():
    told = [block for where in [*STORIES, EXTERNAL] for block in page(where).blocks("toml")]
    pages = (page(f"docs/reference/{name}.md") for name in ("gates", "changes"))
    assert [block for one in pages for block in one.blocks("toml") if block not in told] == []
