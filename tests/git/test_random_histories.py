"""Composition against plain git in a work tree."""

import os
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.pulls import Forge, codes

EXAMPLES = int(os.environ.get("RANDOM_HISTORIES", "15"))
EVENTS = ["advance", "push", "amend", "rebase", "merge below", "merge main", "squash", "land"]


def attempt(forge, *command):
    try:
        forge.git(*command)
    except AssertionError:
        forge.git("reset", "-q", "--hard")
        if command[0] == "rebase":
            forge.git("rebase", "--abort")
        return False
    return True


def edit(forge, random, shared):
    """A change unlike any other: a file of its own, and perhaps a line that others edit too."""
    mark = f"mark-{forge.clock}"
    if not shared:
        return {mark: mark}
    lines = (forge.path / "shared").read_text().splitlines()
    lines[random.randrange(len(lines))] = mark
    return {mark: mark, "shared": "\n".join(lines) + "\n"}


def play(forge, random, shared):
    """Build and disturb a stack. Returns the files that each pull added, by its number."""
    size = random.randint(2, 3)
    marks = {0: set()}

    def work(number):
        files = edit(forge, random, shared)
        marks.setdefault(number, set()).update(files.keys() - {"shared"})
        forge.commit(files, f"Work at {forge.clock}")

    def below(number):
        return f"pr{number - 1}" if number > 1 else "main"

    for number in range(1, size + 1):
        forge.git("checkout", "-q", "-b", f"pr{number}")
        work(number)
        forge.record(number, base_branch=below(number))

    for event in random.choices(EVENTS, k=random.randint(1, 5)):
        number = random.choice([n for n, pull in forge.pulls.items() if pull.state == "open"])
        is_bottom = number == 1 or forge.pulls[number - 1].state == "merged"
        onto = "main" if is_bottom else below(number)
        forge.git("checkout", "-q", "main" if event == "advance" else f"pr{number}")
        if event in ("advance", "push"):
            work(0 if event == "advance" else number)
        elif event == "amend":
            added = forge.git("diff", "--name-only", "--diff-filter=A", "HEAD~", "HEAD").split()
            if added and set(added) <= marks[number]:
                forge.git("reset", "-q", "--hard", "HEAD~")
                marks[number] -= set(added)
                work(number)
        elif event == "rebase":
            attempt(forge, "rebase", random.choice([onto, "main"]))
        elif event.startswith("merge"):
            attempt(forge, "merge", onto if event == "merge below" else "main")
        elif is_bottom and number < size and not forge.resolve(number).reasons:
            forge.merge(number, "squash" if event == "squash" else "merge")
        forge.record(number)
    return size, set().union(*marks.values())


@settings(max_examples=EXAMPLES)
@given(st.randoms(use_true_random=True), st.booleans())
def test_composition_agrees_with_git(random, shared):
    with tempfile.TemporaryDirectory() as folder:
        forge = Forge(Path(folder), {"shared": "".join(f"line {n}\n" for n in range(30))})
        top, marks = play(forge, random, shared)

        stack = forge.resolve(top)

        if stack.candidate is None:
            assert shared
            assert codes(stack.reasons) == ["conflict"]
            return
        # All that the pulls hold now is there, and what they dropped is not there unremarked.
        files = forge.files(stack.candidate).keys() - {"shared"}
        assert files >= marks
        if files > marks:
            notes = [note for number in forge.pulls for note in forge.resolve(number).notes]
            assert "assumed" in codes(notes) or any(p.merged for p in stack.prerequisites)

        forge.git("fetch", "-q", str(forge.mirror.path), stack.baseline.commit)
        forge.git("checkout", "-q", "--detach", stack.baseline.commit)
        lands = attempt(forge, "merge", stack.head)
        lands = lands and forge.head("HEAD^{tree}") == stack.candidate.tree
        assert codes(stack.reasons) == ([] if lands else ["needs_rebase"])
