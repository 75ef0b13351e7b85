"""No regex or glob can hold stackqual up, and each means what it does to Python."""

import random
import re
import threading
from collections import Counter

import pytest
from wcmatch import glob

from stackqual.core import patterns
from stackqual.core.errors import PatternError
from stackqual.core.patterns import (
    MULTILINE,
    Searcher,
    branch_matcher,
    check_paths,
    check_regex,
    item_matcher,
    path_matcher,
)
from stackqual.gates.files import search_file
from stackqual.gates.formats.assembly import Instruction
from stackqual.gates.instruction_rules import Rule, find_violations

ENDLESS, BAIT = "(a|aa)+$", b"a" * 80 + b"b"
PIECES = [
    *("a", "b", " ", "\\n", ".", r"\w", r"\s", r"\b", "^", "$", r"\A", r"\Z", "[ab]", "[^a]", "|"),
    *("*", "+", "?", "*?", "++", "{2}", "{,2}", "{1,}", "{d}", "{e<=1}", "{", "}", "{}", "{1, 2}"),
    *("(a|ab)", "(?=a)", "(?!b)", "(?<=a)", "(?<!b)", "(?>a*)", r"(.)\1", "(?i:A)", r"\{", "[{]"),
]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(patterns, "SPARE_SECONDS", 0.02)


def test_a_regex_means_what_it_does_to_python():
    chance, answers = random.Random(1), Counter()
    for _ in range(1500):
        pattern = "".join(chance.choices(PIECES, k=chance.randint(1, 5))).encode()
        try:
            python = re.compile(pattern, re.MULTILINE)
        except re.error:
            continue
        for _ in range(6):
            text = "".join(chance.choices([*"aab \n", "{d}", "{1, 2}"], k=5)).encode()
            ours, theirs = Searcher(pattern, MULTILINE).search(text), python.search(text)
            assert (ours and ours.span()) == (theirs and theirs.span()), (pattern, text)
            answers[ours is None] += 1
    assert min(answers.values()) > 1000


def test_a_posix_class_means_what_it_does_to_grep():
    assert Searcher(check_regex("error:[[:space:]]+x").encode()).search(b"error: \tx")


def test_a_search_that_is_cut_off_is_neither_a_match_nor_none(impatient, tmp_path):
    (log := tmp_path / "log").write_bytes(BAIT)
    with pytest.raises(PatternError, match=re.escape(f"'{ENDLESS}' in 81 bytes")):
        search_file(log, ENDLESS)
    with pytest.raises(PatternError, match=re.escape(ENDLESS)):
        list(find_violations([Instruction(BAIT, b"f", 0, 1, True)], [Rule(never=ENDLESS)]))
    log.write_bytes(b"b" + b"a" * 80)
    assert search_file(log, ENDLESS) == b"a" * 80


def test_many_slow_searches_share_one_allowance(monkeypatch):
    monkeypatch.setattr(patterns, "SPARE_SECONDS", 0.3)
    searcher, slow = Searcher(ENDLESS), "a" * 22 + "b"
    assert searcher.search(slow) is None
    with pytest.raises(PatternError):
        all(searcher.search(slow) is None for _ in range(10_000))
    assert Searcher(ENDLESS).search(slow) is None


def test_other_threads_run_during_a_search(monkeypatch):
    monkeypatch.setattr(patterns, "SPARE_SECONDS", 0.3)
    ended, turns = threading.Event(), 0

    def work():
        with pytest.raises(PatternError):
            Searcher(ENDLESS.encode()).search(BAIT)
        ended.set()

    (thread := threading.Thread(target=work)).start()
    while not ended.wait(0.001) and thread.is_alive():
        turns += 1
    thread.join()
    assert ended.is_set()
    assert turns > 5


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [
        ("a{4000000000}", "repeats more than"),
        ("((a{1000}){1000}){1000}", "repeats more than"),
        ("(?=" + "(" * 30 + "a" + "b)+" * 30 + ")", "repeats more than"),
        ("(" * 2000 + ")" * 2000, "is not a regular expression"),
        (r"\p{L}", "is not a regular expression"),
    ],
    ids=range(5),
)
def test_a_regex_that_would_take_for_ever_to_compile_is_refused(pattern, complaint):
    with pytest.raises(ValueError, match=complaint):
        check_regex(pattern)


@pytest.mark.parametrize("pattern", [r"([0-9a-f]{64}\s){100}", ".{4096,}", "a{1,4000000000}"])
def test_large_counts_are_fine(pattern):
    assert check_regex(pattern) == pattern


def test_a_glob_with_many_stars_gets_its_answer():
    stars, name = "*a" * 14 + "*b", "b" + "a" * 240
    for matches in (path_matcher((stars,)), item_matcher(stars), branch_matcher([stars])):
        assert (matches(f"{name}bc"), matches(f"{name}b")) == (False, True)
    assert not path_matcher(("**/a/" * 14 + "b",))("a/" * 200 + "bc")


def test_braces_that_stand_for_too_much_are_refused():
    with pytest.raises(ValueError, match="more than 1,000 patterns"):
        check_paths(("{1..999999999}.c",))
    assert path_matcher(check_paths(("{1..20}.c",)))("17.c")


def test_a_glob_means_what_it_does_to_wcmatch():
    chance, flags, answers = random.Random(2), glob.GLOBSTAR | glob.BRACE, Counter()
    parts = ["a", "b", ".a", "*", "**", "*.c", "a?", "[!a]", "{a,b}", r"\*"]
    for _ in range(150):
        pattern = "/".join(chance.choices(parts, k=chance.randint(1, 3)))
        for _ in range(20):
            names = ["a", "b", ".a", "ab", "a.c", "*", "a\n"]
            path = "/".join(chance.choices(names, k=chance.randint(1, 3)))
            within = glob.globmatch(path, [pattern, f"{pattern}/**"], flags=flags | glob.DOTGLOB)
            assert path_matcher((pattern,))(path) == within, (pattern, path)
            assert item_matcher(pattern)(path) == glob.globmatch(path, pattern, flags=flags)
            answers[within] += 1
    assert min(answers.values()) > 200
