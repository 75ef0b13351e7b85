"""How stored outputs are compared: as numbers, as noise, or by their bytes."""

import hashlib
import io
import random

import numpy as np
import pytest

from stackqual.core.observations import Observation, Status
from stackqual.core.packing import pack
from stackqual.db.blobs import BlobStore
from stackqual.gates.formats.numbers.changes import changed_numbers
from stackqual.gates.formats.numbers.tolerance import Layout
from stackqual.qualifications.outputs import compare_outputs, unified_diff


@pytest.fixture
def sides(tmp_path):
    """Stores each side's outputs, and gives the arguments that compare them."""
    blobs = BlobStore(tmp_path)

    def run(content):
        stored = {"output": blobs.put(pack([content]))}
        return Observation(Status.OK, output=hashlib.sha256(content).hexdigest(), blobs=stored)

    return lambda old, new: (blobs, list(map(run, old)), list(map(run, new)), None)


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def test_arrays_are_compared_as_numbers_without_a_numerical_gate(sides):
    old = np.ones((300, 300), np.float32)
    new = old.copy()
    new[0, 1], new[299, 2], new[299, 3] = np.nextafter(old[0, 0], 2, dtype="f4"), 1.5, np.inf
    pair = sides([saved(np.savez, w=old, bias=old[0])], [saved(np.savez, w=new)])
    outputs = compare_outputs(*pair)
    found = outputs.numbers
    assert (found.elements, found.differing, found.newly_not_finite) == (90_000, 3, 1)
    assert (found.max_ulp, found.max_abs, found.max_rel) == (1 << 22, 0.5, 0.5)
    assert [element.index for element in found.worst] == [(299, 3), (299, 2), (0, 1)]
    assert (found.problem, outputs.missing) == ("array bias was removed", [])
    assert "+1.5 (0x3fc00000)\n" in unified_diff(*pair, "a.npz")


@pytest.mark.parametrize(
    ("old", "new", "title"),
    [
        ("1 2", "1.0000001 2", "Numbers differ by at most 1 ULP"),
        ("1 2", "1.000001 2", "Numbers differ by at most 64 ULP"),
        ("3e38", "-3e38", "Numbers differ by more than 4,096 ULP"),
        ("1 2", "1 nan", "Numbers became NaN or infinite"),
        ("nan", "1", "A NaN or an infinity changed"),
        ("0", "-0", "Only the sign of zero changed"),
        ("1 2", "1.0  2", "The numbers are the same"),
        ("1 2", "1 2 3", "The type, shape or format of the numbers changed"),
        ("1 2", "1 two", "The type, shape or format of the numbers changed"),
        ("1 2", "", "The type, shape or format of the numbers changed"),
    ],
)
def test_the_pattern_of_changed_numbers(old, new, title):
    assert changed_numbers(old.encode(), new.encode(), Layout("text", "float32")).title == title


def test_no_output_keeps_numbers_from_being_described():
    rng = random.Random(3)
    files = [
        saved(save, np.arange(6).astype(dtype).reshape(2, 3))
        for save in (np.save, np.savez_compressed)
        for dtype in ("f2", "c16", "i8", "?", "g")
    ]
    outputs = [(Layout("npy", None), file) for file in files]
    for dtype in ("bool", "complex64", "float4_e2m1fn_x2", "float8_e8m0fnu", "float64", "int64"):
        outputs.append((Layout("raw", dtype), rng.randbytes(64)))
    for layout, old in outputs * 15:
        new = bytearray(old[: rng.choice([None, None, rng.randrange(len(old))])] or b"\0")
        new[rng.randrange(len(new))] = rng.randrange(256)
        found = changed_numbers(old, bytes(new), layout)
        assert found.example.startswith("@@ ")
        assert bool(found.worst) == bool(found.differing)


def test_noise_shows_what_varies_and_how_to_mask_it(sides):
    pair = sides([b"one\n"], [b"two\nbuilt at 17\n", b"two\nbuilt at 23\n"])
    (noise,) = compare_outputs(*pair).noise
    assert (noise.side, noise.ignore) == ("candidate", [r"at \d+"])
    assert [line.text for line in noise.diff.lines[2:]] == ["built at 17", "built at 23"]
    assert "# To mask what varies: ignore = ['at \\d+']\n" in unified_diff(*pair, "a")


@pytest.mark.parametrize("same", [5, (1 << 16) - 1, 1 << 17])
def test_an_object_without_a_program_shows_its_first_differing_bytes(sides, same):
    outputs = compare_outputs(*sides([bytes(same)], [bytes(same) + b"x" * 99]))
    assert (outputs.bytes.first, len(outputs.bytes.rows)) == (same, 8)
    assert (outputs.baseline.size, outputs.missing) == (same, ["baseline", "candidate"])
