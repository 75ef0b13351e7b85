"""CPU time to compose a stack of ten pulls, beside git cherry-pick in a warm work tree.

Exits 1 if the trees differ or a target is missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from make_repo import Shape, make_repo
from measure import cpu_of, git, print_table

from stackqual.core.pulls import Pull
from stackqual.core.stack import Layer
from stackqual.git.compose import compose
from stackqual.git.mirror import Mirror
from stackqual.stacks.local import ListedPulls
from stackqual.stacks.resolve import resolve_stack


class Bench:
    """Each method applies the whole stack to main, and returns the tree."""

    def __init__(self, source: Path, scratch: Path) -> None:
        mirror, url = Mirror(scratch / "mirror.git"), str(source)
        self.mirror_path, self.work_tree = mirror.path, scratch / "work"
        self.base, self.fork = mirror.fetch_branch(url, "main"), mirror.fetch_branch(url, "fork")
        count = len(git(source, "for-each-ref", "refs/heads/pr").splitlines())
        self.pulls = [
            Pull(
                repo="bench/llvm",
                number=number,
                base_branch=f"pr/{number - 1}" if number > 1 else "main",
                head_branch=f"pr/{number}",
                head=mirror.fetch_branch(url, f"pr/{number}"),
            )
            for number in range(1, count + 1)
        ]
        # The service records these when a head arrives.
        self.tip_patches = mirror.tip_patches(pull.head for pull in self.pulls)
        self.fetched = self._loose_objects()
        git(scratch, "clone", "--quiet", "--shared", source, self.work_tree)

    def reset_work_tree(self) -> None:
        git(self.work_tree, "reset", "--quiet", "--hard", self.base)
        # Git reads again every file that is as young as the index, which would slow it unfairly.
        time.sleep(1.1)
        git(self.work_tree, "status", "--porcelain")

    def forget_compositions(self) -> None:
        """Drop the cached compositions, and the objects that they wrote."""
        refs = ("for-each-ref", "--format=delete %(refname)", "refs/stackqual/composed")
        if deletions := git(self.mirror_path, *refs):
            git(self.mirror_path, "update-ref", "--stdin", stdin=f"{deletions}\n")
        # `git prune` would walk the whole history first.
        for written in self._loose_objects() - self.fetched:
            written.unlink()

    def cherry_pick(self) -> str:
        git(self.work_tree, "cherry-pick", f"{self.fork}..{self.pulls[-1].head}")
        return git(self.work_tree, "rev-parse", "HEAD^{tree}")

    def compose(self) -> str:
        starts = [self.fork, *(pull.head for pull in self.pulls[:-1])]
        layers = [Layer(p.name, p.head, start) for p, start in zip(self.pulls, starts, strict=True)]
        return compose(Mirror(self.mirror_path), self.base, layers).steps[-1].tree

    def resolve(self) -> str:
        stack = resolve_stack(
            Mirror(self.mirror_path),
            ListedPulls(self.pulls, self.tip_patches),
            self.pulls[-1],
            default_branch="main",
            base_of=lambda branch: self.base,
        )
        if stack.reasons or stack.candidate is None:
            sys.exit(f"The audit refused a healthy stack: {stack.reasons[0].message}")
        return stack.candidate.tree

    def _loose_objects(self) -> set[Path]:
        return set(self.mirror_path.glob("objects/??/*"))


def run(bench: Bench, rounds: int) -> bool:
    methods = [
        ("git cherry-pick, warm work tree", bench.reset_work_tree, bench.cherry_pick, None),
        ("compose", bench.forget_compositions, bench.compose, 6),
        ("resolve, audit and compose", bench.forget_compositions, bench.resolve, 3),
    ]
    samples: list[list[float]] = [[] for _ in methods]
    trees = set()
    # The methods alternate, so that a busy spell of the machine affects all of them.
    for _ in range(rounds):
        for (_, prepare, work, _), taken in zip(methods, samples, strict=True):
            prepare()
            seconds, tree = cpu_of(work)
            taken.append(seconds)
            trees.add(tree)

    rows, met = [("", "CPU s", "range", "share", "target")], True
    for (label, _, _, target), taken in zip(methods, samples, strict=True):
        ratio = median(samples[0]) / median(taken)
        met &= ratio >= (target or 0)
        shares = (f"1/{ratio:.1f}", f"1/{target}") if target else ("", "")
        rows.append((label, f"{median(taken):.2f}", f"{min(taken):.2f}-{max(taken):.2f}", *shares))
    print_table(rows)
    print("The trees agree:" if len(trees) == 1 else "The trees DIFFER:", *sorted(trees))
    return met and len(trees) == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repo", type=Path, help="what make_repo.py wrote; made if missing")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = (options.repo or Path(scratch, "source.git")).absolute()
        if not source.exists():
            make_repo(source, Shape())
        sys.exit(0 if run(Bench(source, Path(scratch)), options.rounds) else 1)


if __name__ == "__main__":
    main()
