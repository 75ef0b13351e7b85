import hashlib
import subprocess

import pytest

from stackqual.domain.errors import StackqualError
from stackqual.domain.manifests import check_pins, read_manifest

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
