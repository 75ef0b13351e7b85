import random

import pytest

from stackqual.git.line_tracking import LinePosition, LineTracker
from stackqual.git.mirror import Mirror

LINES = [f"the statement number {n}" for n in range(1, 41)]


def text(lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.fixture
def follow(project):
    def follow(before, after):
        project.commit({"start": "x"})
        old, new = project.branch("old", before), project.branch("new", after)
        follower = LineTracker(Mirror(project.path / ".git"))
        return lambda path, line: follower.follow(old, new, path, line)

    return follow


def test_a_line_is_found_where_its_text_is_or_not_at_all(follow):
    chance, edited = random.Random(6), {}
    for name in map(str, range(30)):
        lines = list(LINES)
        for _ in range(6):
            at = chance.randrange(len(lines) + 1)
            lines[at : at + chance.randrange(3)] = ["new"] * chance.randrange(3)
        edited[name] = lines
    placed = follow(
        dict.fromkeys(edited, text(LINES)), {name: text(new) for name, new in edited.items()}
    )
    for name, new in edited.items():
        for number, line in enumerate(LINES, 1):
            assert placed(name, number).line == (new.index(line) + 1 if line in new else None)


def test_renames_moves_and_losses(follow):
    whole = text(LINES)
    placed = follow(
        {"a b.c": whole, "moved": whole.upper(), "crlf": "a\nb\n", "gone": "1\n"}
        | {"braces": "f() {\n  one\n}\ng\n"},
        {
            "src/ä.c": "top\n" + whole,
            "crlf": "new\r\na\r\nb\r\n",
            "braces": "h() {\n  two\n}\ni\n}\n",
        }
        | {"moved": text([*LINES[1:], "    " + LINES[0]]).upper()},
    )
    assert placed("a b.c", 5) == LinePosition("src/ä.c", 6)
    assert placed("moved", 1) == LinePosition("moved", 40)
    assert placed("crlf", 2) == LinePosition("crlf", 3)
    assert placed("braces", 3) == LinePosition("braces", None)
    assert placed("crlf", 99) == LinePosition("crlf", None)
    for path in ("gone", "", "../x", "/", "a\0b", "src"):
        assert placed(path, 1) == LinePosition(None)
