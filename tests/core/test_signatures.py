import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackqual.core.observations import Observation, Status
from stackqual.core.reports import ItemReport
from stackqual.core.signatures import failure_groups, signature, signature_of


@pytest.mark.parametrize(
    ("message", "general"),
    [
        ("{scratch}/input/gemm.hsaco: bad reloc (exit 2)", "{item}: bad reloc (exit 2)"),
        ("gemm: cannot open /tmp/x-1a2b/part.o", "{item}: cannot open {path}"),
        ("fault at 0x7f3a10 in 00000000deadbe11", "fault at {address} in {address}"),
        ("/b/llvm/lib/Fold.cpp:412: Assertion failed", "Fold.cpp:412: Assertion failed"),
        ("1,024 of 4,096 differ: -1.5e-3 on gfx908", "{n} of {n} differ: {n} on gfx908"),
        ("undefined symbol _ZN4llvm3fooEv", "undefined symbol {symbol}"),
        ("exit 3", "exit 3"),
    ],
)
def test_what_belongs_to_one_item_is_taken_out(message, general):
    assert signature(message, "m32/gemm.hsaco") == general


@given(st.from_regex(r"[a-z]{4,9}\.o", fullmatch=True), st.integers(0, 2**48), st.integers(0, 9999))
def test_one_cause_has_one_signature(name, address, line):
    message = f"{{scratch}}/input/{name}:{line}: no gap at {address:#x}"
    assert signature(message, f"dir/{name}") == "{item}:{n}: no gap at {address}"


def test_groups_come_gravest_and_largest_first():
    rows = [("still_failing", "old")] * 5 + [("regressed", "rare")] + [("regressed", "common")] * 4
    items = [
        ItemReport(path=f"i{n}", transition=kind, message="", signature=text)
        for n, (kind, text) in enumerate([*rows, ("changed", None)])
    ]
    found = failure_groups(items)
    assert [(g.signature, g.count) for g in found] == [("common", 4), ("rare", 1), ("old", 5)]
    assert found[0].paths == ("i6", "i7", "i8")


@pytest.mark.parametrize(
    ("detail", "general"),
    [
        ({"problems": {"elf": ["no longer exported: k and 3 more"]}}, "elf: no longer exported"),
        ({"problems": {"elf": ["it no longer describes k"]}}, "elf: it no longer describes"),
        ({"problems": {"validate": ["gemm.o: bad at 0x10"]}}, "validate: {item}: bad at {address}"),
        (
            {"difference": {"problem": None, "non_finite": 0}},
            "elements differ beyond the tolerance",
        ),
        ({"difference": {"problem": "short", "non_finite": 0}}, "it has {n} elements"),
    ],
)
def test_a_check_is_known_by_what_it_found(detail, general):
    run = Observation(Status.WRONG, "it has 3 elements", detail=detail)
    assert signature_of(run, "gemm.o") == general
