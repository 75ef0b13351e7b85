"""The ways in which one change can reach review. None of them alters what the right verdict is.

Each gives what `check` is asked about: a pull's number, or a local branch. The other commits are
the same in every case, so that a project's cases share their baselines.
"""

from collections.abc import Callable
from random import Random

from benchmarks.verdicts.forge import Files, Forge

History = Callable[[Forge, Files, str, Random], int | str]
BESIDE: Files = {"NEWS.md": "The next release is planned.\n"}


def single(forge: Forge, change: Files, body: str, rng: Random) -> int:
    return forge.pull(change, body=body)


def local_branch(forge: Forge, change: Files, body: str, rng: Random) -> str:
    name = f"work-{forge.reserve()}"
    forge.branch(name, change, message=f"Work on {name}\n\n{body}")
    return name


def several_commits(forge: Forge, change: Files, body: str, rng: Random) -> int:
    name = f"topic-{forge.reserve()}"
    forge.branch(name, {"scratch.txt": "To do\n"})
    for path in rng.sample(sorted(change), len(change)):
        forge.commit({path: change[path]}, f"Edit {path}")
    forge.commit({"scratch.txt": None}, "Tidy up")
    return forge.open(name, body=body)


def stacked(forge: Forge, change: Files, body: str, rng: Random) -> int:
    return forge.pull(change, forge.head(forge.pull(BESIDE)), body)


def declared_parent(forge: Forge, change: Files, body: str, rng: Random) -> int:
    parent = forge.pull(BESIDE)
    name = f"child-{parent}"
    forge.branch(name, change, rng.choice(["main", forge.head(parent)]))
    words = rng.choice(["Depends on", "Depends-On:", "Stacked on", "Requires"])
    return forge.open(name, body=f"{words} #{parent}\n\n{body}")


def moved_target(forge: Forge, change: Files, body: str, rng: Random) -> int:
    number = forge.pull(change, body=body)
    forge.advance("main", BESIDE)
    return number


def merge_commit(forge: Forge, change: Files, body: str, rng: Random) -> int:
    """Half of the time, the whole change is made inside the merge of the target."""
    name, inside = f"topic-{forge.reserve()}", rng.random() < 0.5
    forge.branch(name, {} if inside else change)
    forge.advance("main", BESIDE)
    forge.git("checkout", "-q", name)
    forge.git("merge", "-q", "--no-ff", "--no-commit", "main")
    forge.commit(change if inside else {}, "Merge branch 'main'")
    return forge.open(name, body=body)


def landed_parent(forge: Forge, change: Files, body: str, rng: Random) -> int:
    parent = forge.pull(BESIDE)
    name = f"child-{parent}"
    forge.branch(name, change, forge.head(parent))
    forge.land(parent, rng.choice(["squash", "squash", "rebase", "merge"]))
    return forge.open(name, body=f"Depends on #{parent}\n\n{body}")


def ghstack(forge: Forge, change: Files, body: str, rng: Random, below: Files = BESIDE) -> int:
    """Each pull has a base branch of its own, whose commit repeats the pulls below."""
    layers = [below, change] if below is not BESIDE or rng.random() < 0.7 else [change]
    numbers = [forge.reserve() for _ in layers]
    for number, files in zip(numbers, layers, strict=True):
        base, head = f"gh/dev/{number}/base", f"gh/dev/{number}/head"
        if number == numbers[0]:
            forge.git("branch", base, "main")
        else:
            forge.branch(base, below, message="Update (base update)\n\n[ghstack-poisoned]")
        forge.branch(head, files, base, "Update\n\n[ghstack-poisoned]")
        rows = "".join(f"* {'__->__ ' * (n == number)}#{n}\n" for n in reversed(numbers))
        title = "Stack from [ghstack](https://github.com/ezyang/ghstack) (oldest at bottom):"
        forge.open(head, base, f"{title}\n{rows}\n{body * (number == numbers[-1])}", number)
    return numbers[-1]


def spr(forge: Forge, change: Files, body: str, rng: Random, below: Files = BESIDE) -> int:
    """As LLVM uses it: the base branch repeats the pull below, and no text names that pull."""
    prefix, key = rng.choice(["users/dev/spr/", "spr/dev/"]), forge.reserve()
    name = "[\U0001d600\U0001d5fd\U0001d5ff]"
    signed = "\n\nCreated using spr 1.3.5"
    lower, base, head = (f"{prefix}{one}-{key}" for one in ("prepare", "main.finish", "finish"))
    forge.branch(lower, below, message=f"{name} initial version{signed}")
    forge.open(lower)
    based = f"{name} changes to main this commit is based on{signed}\n\n[skip ci]"
    forge.branch(base, below, message=based)
    forge.branch(head, change, base, f"{name} initial version{signed}")
    return forge.open(head, base, body)


def graphite(forge: Forge, change: Files, body: str, rng: Random, below: Files = BESIDE) -> int:
    """Once the parent has merged, the child waits on a branch at the parent's last head."""
    parent = forge.pull(below)
    number = forge.pull(change, forge.head(parent), body)
    forge.git("branch", f"graphite-base/{number}", forge.head(parent))
    forge.land(parent)
    comment = (
        f"* **#{number}** \N{WHITE LEFT POINTING BACKHAND INDEX}\n* **#{parent}**\n* `main`\n\n"
        'This stack of pull requests is managed by <a href="https://graphite.dev">Graphite</a>.'
    )
    forge.pulls[number] |= {
        "baseRefName": f"graphite-base/{number}",
        "comments": [{"author": {"login": "dev"}, "body": comment}],
    }
    return number


PRIVATE_BASES = (ghstack, spr, graphite)
WITH_OPEN_PARENT = (stacked, declared_parent, ghstack, spr)
WEIGHTS: dict[History, int] = {
    single: 20,
    local_branch: 8,
    several_commits: 4,
    stacked: 2,
    declared_parent: 2,
    moved_target: 2,
    merge_commit: 2,
    landed_parent: 2,
    ghstack: 1,
    spr: 1,
    graphite: 1,
}
