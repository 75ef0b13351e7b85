"""Counts false PASS, false FAIL and needless INCONCLUSIVE over seeded cases.

Run it from the repository's root, as `python -m benchmarks.verdicts`. It exits 1 if the first
program misses a target.
"""

import argparse
import json
import shlex
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from random import Random

from benchmarks.verdicts.cases import Planned, plan
from benchmarks.verdicts.families import FAMILIES
from benchmarks.verdicts.plain_ci import PlainCI
from benchmarks.verdicts.programs import Stackqual
from benchmarks.verdicts.running import Program, find, run_project
from benchmarks.verdicts.scoring import Outcome, Result, meets_targets, print_counts, summary


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    cases = _chosen(options)
    if not cases:
        parser.error("No case matches --only. See --list.")
    if options.list:
        for case in cases:
            print(f"{case.id:28} {case.form.truth:10} {case.form.name}")
        return 0
    paths = options.program or [Path(sys.executable).with_name("stackqual")] * (
        not options.plain_ci
    )
    needed = {tool for case in cases for tool in case.family.needs} | {*map(str, paths)}
    if missing := sorted(tool for tool in needed if not find(tool)):
        parser.error(f"These programs are not installed: {', '.join(missing)}.")
    programs: list[Program] = [
        Stackqual(Path(str(find(str(path)))).absolute(), options.timeout, options.cold)
        for path in paths
    ]
    programs += [PlainCI()] * options.plain_ci

    results: dict[str, list[Result]] = {}
    for program in programs:
        print(f"== {program.name}: {len(cases)} cases of seed {options.seed}\n", flush=True)
        started = time.monotonic()
        found = results[program.name] = _run(cases, program, options)
        print_counts(found, "Family", lambda one: one.family)
        print_counts(sorted(found, key=lambda one: one.history), "History", lambda one: one.history)
        print(f"{summary(found)} That took {time.monotonic() - started:.0f} s.\n", flush=True)
        if options.json:
            plain = {name: [asdict(one) for one in some] for name, some in results.items()}
            options.json.write_text(json.dumps(plain, indent=1))
    return 0 if meets_targets(results[programs[0].name]) else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--program", type=Path, action="append", help="a stackqual to ask; may be repeated")
    add("--plain-ci", action="store_true", help="ask the exit statuses on the head")
    add("--only", action="append", metavar="GLOB", help="a family, variant, case or form")
    add("--sample", type=int, metavar="N", help="at most N cases of each family")
    add("--list", action="store_true", help="print the cases, and run none")
    add("--jobs", type=int, default=2, help="projects to run at once")
    add("--timeout", type=float, default=60, help="seconds for one check")
    add("--cold", action="store_true", help="start the program anew for each check")
    add("--keep", action="store_true", help="keep the repositories and home folders")
    add("--json", type=Path, metavar="FILE", help="write every case's result")
    return parser


def _chosen(options: argparse.Namespace) -> list[Planned]:
    chosen = []
    for family in FAMILIES:
        cases = [
            case
            for case in plan(family, options.seed)
            for names in [(case.id, case.id.rpartition(".")[0], family.family, case.form.name)]
            if any(fnmatchcase(name, glob) for name in names for glob in options.only or ["*"])
        ]
        size = min(len(cases), options.sample or len(cases))
        chosen += [cases[i] for i in sorted(Random(options.seed).sample(range(len(cases)), size))]
    return chosen


def _run(cases: list[Planned], program: Program, options: argparse.Namespace) -> list[Result]:
    root = Path(tempfile.mkdtemp(prefix="verdicts-"))

    def run(batch: list[Planned]) -> list[Result]:
        results = []
        for result in run_project(batch, program, options.seed, root / batch[0].project):
            results.append(result)
            if result.outcome != Outcome.RIGHT or len(cases) == 1:
                print(_described(result, program, options.seed), flush=True)
        if not options.keep:
            shutil.rmtree(root / batch[0].project, ignore_errors=True)
        return results

    batches = [list(batch) for _, batch in groupby(cases, lambda case: case.project)]
    pool = ThreadPoolExecutor(options.jobs)
    try:
        return [result for batch in pool.map(run, batches) for result in batch]
    finally:
        pool.shutdown(cancel_futures=True)
        program.close()
        if options.keep:
            print(f"The repositories, home folders and last answers are in {root}.\n")
        else:
            shutil.rmtree(root, ignore_errors=True)


def _described(result: Result, program: Program, seed: int) -> str:
    rerun = ["--seed", str(seed), "--only", result.id, "--keep", *program.options]
    said = " ".join(result.answer.text.split())[:500]
    return (
        f"{result.outcome}: {result.id} ({result.truth}; history: {result.history})\n"
        f"  {result.what}\n"
        f"  Answer: {result.answer.verdict}. {said}\n"
        f"  python -m benchmarks.verdicts {shlex.join(rerun)}\n"
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
