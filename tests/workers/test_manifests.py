import hashlib
import subprocess

import pytest

from stackqual.core.errors import StackqualError
from stackqual.core.patterns import item_matcher
from stackqual_workers.executors.listing import check_pins, read_manifest

A, B = "a" * 64, "b" * 64
NAMES = ["plain", "two words", "new\nline", "back\\slash", "-dash", "naïve", "*star"]


@pytest.mark.parametrize("options", [[], ["--binary"], ["--tag"]])
def test_it_reads_what_sha256sum_prints(tmp_path, options):
    for name in NAMES:
        (tmp_path / name).write_text(name)
    printed = subprocess.check_output(["sha256sum", *options, "--", *NAMES], cwd=tmp_path)
    assert read_manifest(printed, "m") == {n: hashlib.sha256(n.encode()).hexdigest() for n in NAMES}


def test_a_file_as_people_save_it():
    text = f"\ufeff# pins\r\n\r\n{A.upper()}  ./x/a.o \r\n  {B}\tb.o"
    assert read_manifest(text.encode(), "m") == {"x/a.o": A, "b.o": B}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{A}  a\n{A[:40]}  b".encode(), "line 2 of m is not a SHA-256"),
        (f"{A}  a".encode("utf-16"), "line 1 of m .* UTF-8"),
        (f"{A}  a\0{B}  b\0".encode(), "line 1 of m .* -z"),
        (b"\nAlgorithm  Hash  Path", "line 2 of m .* 'Algorithm  Hash  Path'"),
        (f"{A}  a\n{B}  a".encode(), "line 2 of m gives a a second pin"),
    ],
)
def test_a_bad_line_is_named(content, cause):
    with pytest.raises(StackqualError, match=cause):
        read_manifest(content, "m")


def test_pins_may_start_from_the_root_but_must_pin_something():
    with pytest.raises(StackqualError, match="another SHA-256: a"):
        check_pins({"corpus/a": A}, {"a": B}, "corpus", bool, "m")
    with pytest.raises(StackqualError, match="pins no item"):
        check_pins({}, {"a": B}, "corpus", bool, "m")


def check(line, found):
    """Beside a good pin, which must not cover for the line's."""
    pins = read_manifest(f"{A}  x/a.o\n{line}\n{A}  README\n{A}  corpus/SUMS".encode(), "m")
    check_pins(pins, {"x/a.o": A, **found}, "corpus", item_matcher("x/*.o"), "corpus/SUMS")


@pytest.mark.parametrize(
    "line",
    [
        rf"{B}  x\b.o",
        rf"{B} *.\x\b.o",
        rf"\{B}  x\\b.o",
        f"{B}  corpus/x/b.o",
        f"SHA2-256(x/b.o)= {B}",
    ],
)
def test_a_pin_holds_however_its_path_is_spelt(line):
    check(line, {"x/b.o": B})
    with pytest.raises(StackqualError, match=r"another SHA-256: x/b\.o"):
        check(line, {"x/b.o": A})
    with pytest.raises(StackqualError, match=r"missing: x/b\.o"):
        check(line, {})


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("x/b.o  # new", "no comment"),
        ('"x/b.o"', "no quotes"),
        ("/data/corpus/x/b.o", "should start from corpus"),
        (r"C:\corpus\x\b.o", "should start from corpus"),
        ("../corpus/x/b.o", "should start from corpus"),
    ],
)
def test_a_misspelt_item_is_not_taken_for_another_file(path, cause):
    with pytest.raises(StackqualError, match=cause):
        check(f"{B}  {path}", {"x/b.o": A})


def test_odd_names_that_exist_are_taken_as_written():
    found = {"corpus/a": A, "a": B, "back\\slash": A, "b #1": B}
    check_pins(found, found, "corpus", bool, "m")
    with pytest.raises(StackqualError, match="missing: corpus/a"):
        check_pins(found | {"a": A}, {"a": A, "back\\slash": A, "b #1": B}, "corpus", bool, "m")
