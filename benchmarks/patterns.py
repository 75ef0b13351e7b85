"""How well patterns explain real changes of a compiler, and whether they find a planted mistake.

SOURCES has a folder of C files for each project, which must compile with only that folder on the
include path. KERNELS has AMDGPU kernels as LLVM IR. It needs gcc, clang-19, clang-22, llc-19,
llc-22, llvm-objdump-22 and the headers of libc6-dev-arm64-cross. Outputs stay in CACHE.
"""

import argparse
import multiprocessing
import os
import random
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from measure import cpu_of, print_table

from stackqual.core.policy_fields import Limits
from stackqual.gates.changes.patterns.grouping import Grouping, PatternFinder
from stackqual.gates.changes.programs import Part, Program, paired
from stackqual.gates.changes.readers.objects import read_objects
from stackqual.gates.changes.readers.text import read_text
from stackqual.gates.task import TaskContext
from stackqual_workers.runner_process import RunnerProcess

ARM = "--target=aarch64-linux-gnu -isystem /usr/aarch64-linux-gnu/include"
SETUPS = {
    "gcc": (".s", "gcc -S"),
    "gcc-no-scheduling": (".s", "gcc -S -fno-schedule-insns2"),
    "gcc-frame-pointer": (".s", "gcc -S -fno-omit-frame-pointer"),
    "gcc-protector": (".s", "gcc -S -fstack-protector-all"),
    "gcc-znver2": (".s", "gcc -S -mtune=znver2"),
    "gcc-no-pre": (".s", "gcc -S -fno-tree-pre"),
    "clang19": (".s", "clang-19 -S"),
    "clang22": (".s", "clang-22 -S"),
    "clang22-cf-protection": (".s", "clang-22 -S -fcf-protection"),
    "arm19-object": (".o", f"clang-19 {ARM} -c"),
    "arm22-object": (".o", f"clang-22 {ARM} -c"),
    "arm22": (".s", f"clang-22 {ARM} -S"),
    "arm22-neoverse": (".s", f"clang-22 {ARM} -S -mcpu=neoverse-n1"),
    "ir22": (".ll", "clang-22 -S -emit-llvm"),
    "ir22-wrapv": (".ll", "clang-22 -S -emit-llvm -fwrapv"),
    "amdgpu19": (".s", "llc-19 -mtriple=amdgcn-amd-amdhsa -mcpu=gfx90a"),
    "amdgpu22": (".s", "llc-22 -mtriple=amdgcn-amd-amdhsa -mcpu=gfx90a"),
}
CHANGES = [
    ("gcc", "gcc-no-scheduling"),
    ("gcc", "gcc-frame-pointer"),
    ("gcc", "gcc-protector"),
    ("gcc", "gcc-znver2"),
    ("gcc", "gcc-no-pre"),
    ("clang19", "clang22"),
    ("arm19-object", "arm22-object"),
    ("arm22", "arm22-neoverse"),
    ("ir22", "ir22-wrapv"),
    ("amdgpu19", "amdgpu22"),
]
BACKGROUNDS = [
    ("clang22", "clang22-cf-protection"),
    ("gcc", "gcc-protector"),
    ("gcc", "gcc-frame-pointer"),
    ("clang19", "clang22-cf-protection"),
]
CONDITIONS = "e-ne l-ge le-g b-ae be-a b-nb s-ns l-le g-ge b-be a-ae nb-a"
SIGNEDNESS = "b-l be-le a-g ae-ge nb-ge"
MISTAKES = {
    "condition": (("j", "set", "cmov"), CONDITIONS),
    "signedness": (("j", "set", "cmov"), SIGNEDNESS),
    "signed opcode": (("",), "sar-shr idiv-div movzb-movsb movzw-movsw"),
    "opcode": (("",), "add-sub and-or or-xor sal-shr shl-shr inc-dec neg-not imul-add rol-ror"),
}
CONSTANT = re.compile(r"(?<=\$)-?\d+(?=,|$)|(?<= )-?\d+(?=\(%(?!rsp|rip))")
Pair = tuple[Program, Program]


class Corpus(NamedTuple):
    sources: Path
    kernels: Path
    cache: Path

    def outputs(self, setup: str, every: int) -> list[Path]:
        """Compile what is not in the cache. A file that does not compile has an empty output."""
        suffix, command = SETUPS[setup]
        folder, pattern = (self.kernels, "*.ll") if "llc" in command else (self.sources, "*/*.c")
        outputs = []
        for source in sorted(folder.glob(pattern), key=str)[:: 1 if "llc" in command else every]:
            output = self.cache / setup / source.relative_to(folder).with_suffix(suffix)
            if not output.exists():
                output.parent.mkdir(parents=True, exist_ok=True)
                flags = [] if "llc" in command else ["-w", "-D_GNU_SOURCE", f"-I{source.parent}"]
                words = [*command.split(), "-O2", *flags, str(source), "-o", str(output)]
                if subprocess.run(words, stderr=subprocess.DEVNULL, check=False).returncode:
                    output.write_bytes(b"")
            outputs.append(output)
        return outputs

    def pairs(self, change: tuple[str, str], every: int = 1) -> list[Pair]:
        sides = ([path.read_bytes() for path in self.outputs(setup, every)] for setup in change)
        changed = [
            (old, new) for old, new in zip(*sides, strict=True) if old and new and old != new
        ]
        old, new = (read(list(contents)) for contents in zip(*changed, strict=True))
        return list(zip(old, new, strict=True))


def read(contents: list[bytes]) -> list[Program]:
    if not contents[0].startswith(b"\x7fELF"):
        return [read_text(content) for content in contents]
    with tempfile.TemporaryDirectory() as folder, closing(RunnerProcess()) as runner:
        env = {"PATH": f"/usr/lib/llvm-22/bin:{os.defpath}"}
        context = TaskContext(runner, None, Limits(), env, Path(folder), {}, None)
        return read_objects(contents, None, context)


def finder_of(pairs: list[Pair]) -> PatternFinder:
    finder = PatternFinder()
    for item, (old, new) in enumerate(pairs):
        finder.add([item], new.language, list(paired(old, new)))
    return finder


def changed_functions(pairs: list[Pair]) -> Iterator[Pair]:
    """Each changed function as an item of its own."""
    for old, new in pairs:
        for one, other in paired(old, new):
            if one and other and one.kind == "function" and one.body != other.body:
                yield Program(old.language, [one]), Program(new.language, [other])


def only_code(program: Program) -> Program:
    return Program(program.language, [part for part in program.parts if part.kind == "function"])


def explain(corpus: Corpus, every: int, show: int) -> None:
    """The first two shares count data and metadata too, as a report does. The last does not."""
    shown = "Explained", "Not folded", "Only code"
    rows = [("Change", "Changed", "Common", "Rare", *shown, "µs/instruction")]
    shares = []
    for change in CHANGES:
        pairs = corpus.pairs(change, every)
        start = time.process_time()
        finder = finder_of(pairs)
        seconds = time.process_time() - start
        lines = sum(new.parts[0].body.count(b"\n") for _, new in changed_functions(pairs))
        folded, plain = (finder.finish(pairs.__getitem__, fold) for fold in (True, False))
        count, rare = len(folded.functions), sum(pattern.rare for pattern in folded.patterns)
        code = [(only_code(old), only_code(new)) for old, new in pairs]
        code = [sides for sides in code if any(changed_functions([sides]))]
        groupings = folded, plain, finder_of(code).finish(code.__getitem__)
        shares.append([each.explained / len(each.functions) for each in groupings])
        counts = (f"{number:,}" for number in (count, len(folded.patterns) - rare, rare))
        figures = *(f"{share:.1%}" for share in shares[-1]), f"{seconds / max(lines, 1) * 1e6:.1f}"
        rows.append((" → ".join(change), *counts, *figures))
        if show:
            print_patterns(rows[-1][0], folded, show)
    medians = (f"{statistics.median(column):.1%}" for column in zip(*shares, strict=True))
    print_table([*rows, ("Median", "", "", "", *medians, "")])


def print_patterns(name: str, grouping: Grouping, most: int) -> None:
    print(name)
    for rare in (False, True):
        for pattern in [pattern for pattern in grouping.patterns if pattern.rare == rare][:most]:
            print(f"{len(pattern.members):7,} {'rare' if rare else '    '} {pattern.title}")


def mistakes(line: str, framed: bool) -> dict[str, list[str]]:
    """The wrong versions of an x86 instruction, by kind. Stack slots and frames are left alone."""
    opcode, _, operands = line.partition(" ")
    found: dict[str, list[str]] = {}
    for kind, (stems, swaps) in MISTAKES.items():
        for swap in swaps.split():
            for right, wrong in (swap.split("-"), swap.split("-")[::-1]):
                for stem in stems:
                    width = opcode.removeprefix(stem + right)
                    widths = ("",) if stem in ("j", "set") else ("", "b", "w", "l", "q")
                    if width != opcode and width in widths:
                        found.setdefault(kind, []).append(f"{stem}{wrong}{width} {operands}")
    for number in CONSTANT.finditer(line.partition('"')[0]):
        rest = line[number.end() :]
        if rest != ", %rsp" and not (framed and rest.startswith("(%rbp")):
            step = 8 if rest.startswith("(") else 1
            for value in (int(number[0]) + step, int(number[0]) - step):
                found.setdefault("constant", []).append(f"{line[: number.start()]}{value}{rest}")
    return found


def planted(part: Part, chance: random.Random) -> tuple[str, Part] | None:
    """The function with one mistake, at any instruction that can have one."""
    lines = part.body.decode().split("\n")
    wrong = [(at, mistakes(line, "movq %rsp, %rbp" in lines)) for at, line in enumerate(lines)]
    wrong = [(at, kinds) for at, kinds in wrong if kinds]
    if not wrong:
        return None
    at, kinds = chance.choice(wrong)
    kind = chance.choice(sorted(kinds))
    lines[at] = chance.choice(kinds[kind])
    return kind, replace(part, body="\n".join(lines).encode())


class Trials:
    """A background of changed functions, in whose last few a mistake can be planted."""

    def __init__(self, pairs: list[Pair], first: int) -> None:
        self.pairs, self.first = pairs, first
        self.finder = finder_of(pairs[:first])
        grouping = finder_of(pairs).finish(pairs.__getitem__)
        self.known: list[set[str]] = [set() for _ in pairs]
        """The edits that each function has without a mistake."""
        for pattern in grouping.patterns:
            for member in pattern.members:
                if (item := grouping.functions[member][0]) >= first:
                    self.known[item].update(pattern.edits)

    def rank(self, item: int, wrong: Part) -> int:
        """The place of the mistake among the rare patterns, or 0.

        It is worked out in a forked process, so that all trials share the work on the background.
        """
        forking = multiprocessing.get_context("fork")
        rank = forking.Value("i", -1)
        process = forking.Process(target=lambda: setattr(rank, "value", self._rank(item, wrong)))
        process.start()
        process.join()
        assert rank.value >= 0
        return rank.value

    def _rank(self, item: int, wrong: Part) -> int:
        old, new = self.pairs[item]
        self.pairs[item] = old, Program(new.language, [wrong])
        for number, (old, new) in enumerate(self.pairs[self.first :], self.first):
            self.finder.add([number], new.language, list(paired(old, new)))
        grouping = self.finder.finish(self.pairs.__getitem__)
        rare = (pattern for pattern in grouping.patterns if pattern.rare)
        for rank, pattern in enumerate(rare, 1):
            items = (grouping.functions[at][0] for at in pattern.members)
            if item in items and not self.known[item].issuperset(pattern.edits):
                return rank
        return 0


def plant(corpus: Corpus, backgrounds: list[tuple[str, str]], trials: int, seed: int) -> None:
    kinds = [*MISTAKES, "constant"]
    rows = [("Background", "Functions", "In the first ten", "First", *kinds)]
    for change in backgrounds:
        chance = random.Random(seed)
        pairs = list(changed_functions(corpus.pairs(change)))
        chance.shuffle(pairs)
        wrong = {}
        first = len(pairs)
        while len(wrong) < trials and first:
            first -= 1
            if mistake := planted(pairs[first][1].parts[0], chance):
                wrong[first] = mistake
        background = Trials(pairs, first)
        ranks = [(kind, background.rank(at, part)) for at, (kind, part) in wrong.items()]
        found = [kind for kind, rank in ranks if 0 < rank <= 10]
        by_kind = (f"{found.count(kind)}/{sum(k == kind for k, _ in ranks)}" for kind in kinds)
        counts = f"{len(found)}/{len(ranks)}", str(sum(rank == 1 for _, rank in ranks))
        rows.append((" → ".join(change), f"{len(pairs):,}", *counts, *by_kind))
    print_table(rows)


def scale(corpus: Corpus, items: int, seed: int) -> None:
    """Feed in real changed functions, seven to an item, with other offsets in each item."""
    chance = random.Random(seed)
    pairs = list(changed_functions(corpus.pairs(("gcc", "gcc-protector"))))
    pairs += changed_functions(corpus.pairs(("clang19", "clang22")))
    chosen = [chance.sample(pairs, 7) for _ in range(items)]

    def load(item: int) -> Pair:
        shift = b"%d8(%%r" % (item % 500)
        old, new = (
            [
                Part(f"f{at}", "function", pair[side].parts[0].body.replace(b"8(%r", shift))
                for at, pair in enumerate(chosen[item])
            ]
            for side in (0, 1)
        )
        return Program("x86-64", old), Program("x86-64", new)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    finder, adding, lines = PatternFinder(), 0.0, 0
    for item in range(items):
        old, new = load(item)
        lines += sum(part.body.count(b"\n") for part in new.parts)
        start = time.process_time()
        finder.add([item], new.language, list(paired(old, new)))
        adding += time.process_time() - start
    finishing, grouping = cpu_of(lambda: finder.finish(load))
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10
    print(
        f"{items:,} items, {len(grouping.functions):,} functions and {lines:,} instructions: "
        f"{adding:.1f} s to add and {finishing:.1f} s to finish, {growth} MiB more at the peak, "
        f"{len(grouping.patterns):,} patterns"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in Corpus._fields:
        parser.add_argument(folder, type=Path, metavar=folder.upper())
    parser.add_argument("measure", choices=["explain", "plant", "scale"])
    parser.add_argument("--items", type=int, default=27_000)
    parser.add_argument("--every", type=int, default=1, help="explain only every Nth C file")
    parser.add_argument("--show", type=int, default=0, help="print this many patterns")
    parser.add_argument(
        "--background",
        nargs=2,
        action="append",
        choices=SETUPS,
        metavar=("OLD", "NEW"),
        help="plant in the change between these two x86-64 setups, and not in the usual ones",
    )
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    corpus = Corpus(options.sources, options.kernels, options.cache)
    if options.measure == "explain":
        explain(corpus, options.every, options.show)
    elif options.measure == "plant":
        plant(corpus, options.background or BACKGROUNDS, options.trials, options.seed)
    else:
        scale(corpus, options.items, options.seed)


if __name__ == "__main__":
    main()
