import io
import json
import math
import random
import struct
import subprocess
import sys
import tracemalloc
from fractions import Fraction
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from stackqual.gates.formats.numbers import files
from stackqual.gates.formats.numbers.comparison import compare
from stackqual.gates.formats.numbers.dtypes import CHUNK, numpy_dtype
from stackqual.gates.formats.numbers.tolerance import (
    Difference,
    Dtype,
    Tolerance,
    UnusableReferenceError,
)

NAN, INF = math.nan, math.inf
UNPACKED = [name for name in get_args(Dtype) if not name.endswith(("_x2", "bool"))]
NARROW = [name for name in UNPACKED if name.startswith(("float8", "float6_", "float4"))]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Compare two byte strings, texts or arrays. Other keywords are the tolerance."""
    folder = tmp_path_factory.mktemp("numbers")

    def run(actual, reference, format="raw", dtype="float32", magnitude=None, **tolerance):
        def write(name, data):
            if isinstance(data, list):
                data = np.array(data, numpy_dtype(dtype))
            if isinstance(data, np.ndarray):
                data = saved(data) if format == "npy" else data.tobytes()
            (folder / name).unlink(missing_ok=True)
            if data is not None:
                (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
            return folder / name

        difference = compare(
            write("actual", actual),
            write("reference", reference),
            format=format,
            dtype=dtype,
            tolerance=Tolerance(**tolerance),
            magnitude=write("magnitude", magnitude),
        )
        stored = json.dumps([difference.model_dump(), difference.size], allow_nan=False)
        assert Difference.model_validate(json.loads(stored)[0]) == difference
        return difference

    return run


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def worse(new, old):
    return any(a > b for a, b in zip(new.size, old.size, strict=True))


def test_the_tolerance_module_does_not_load_numpy():
    code = "import sys, stackqual.gates.formats.numbers.tolerance; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ulp": -1}, "greater than or equal to 0"),
        ({"ulp": 1.5}, "valid integer"),
        ({"ulp": True}, "valid integer"),
        ({"abs": -0.1}, "greater than or equal to 0"),
        ({"rel": NAN}, "finite"),
        ({"scaled": INF}, "finite"),
        ({"ulp": 0, "abs": 1}, "ulp and abs cannot be combined"),
        ({"rel": 1, "scaled": 1}, "rel and scaled cannot be combined"),
        ({"magnitude_dtype": "float32"}, "without scaled"),
        ({"atol": 1}, "Extra inputs"),
    ],
)
def test_a_senseless_tolerance_is_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        Tolerance(**keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "bit-exact"),
        ({"ulp": 0, "signed_zero": "equal"}, "bit-exact, -0 matches +0"),
        ({"ulp": 2, "nan": "never"}, "within 2 ULP, no NaN allowed"),
        ({"abs": 1, "rel": 1e-5}, "within 1 + 1e-05 × |expected|"),
        ({"scaled": 0.5}, "within 0.5 × magnitude"),
    ],
)
def test_a_tolerance_describes_itself(keys, words):
    assert Tolerance(**keys).describe() == words


def test_a_difference_shows_its_worst_elements(run):
    difference = run([1, 3.5, 2.0000002, 0], [1, 1.25, 2, 0])
    assert difference.summary == "2 of 4 elements differ; the worst is [1]: 3.5, expected 1.25"
    assert [element.index for element in difference.worst] == [(1,), (2,)]
    worst = difference.worst[0]
    assert (worst.actual_bits, worst.expected_bits) == ("0x40600000", "0x3fa00000")
    assert difference.histogram == {"0": 2, "1": 1, "1000000+": 1}
    assert (difference.max_ulp, difference.max_abs) == (0x40600000 - 0x3FA00000, 2.25)
    assert run([1, 2], [1, 2]).summary == "2 elements match"
    assert not Difference(elements=0).ok


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "ok"),
    [
        (NAN, NAN, {}, True),
        (-NAN, NAN, {}, False),
        (-NAN, NAN, {"ulp": 0}, False),
        (-NAN, NAN, {"nan": "equal"}, True),
        (-NAN, NAN, {"ulp": 1}, True),
        (-NAN, NAN, {"ulp": 1, "nan": "bits"}, False),
        (NAN, NAN, {"nan": "never"}, False),
        (NAN, 1, {"ulp": 2**70}, False),
        (1, NAN, {"abs": 1e300}, False),
        (NAN, INF, {"ulp": 2**70}, False),
        (INF, INF, {"rel": 1}, True),
        (-INF, INF, {"rel": 1}, False),
        (1, INF, {"rel": 1}, False),
        (INF, sys.float_info.max, {"ulp": 1}, False),
        (-1e308, 1e308, {"rel": 1.9}, False),
        (-0.0, 0.0, {}, False),
        (-0.0, 0.0, {"signed_zero": "equal"}, True),
        (-0.0, 0.0, {"abs": 0}, True),
        (-0.0, 0.0, {"ulp": 1, "signed_zero": "distinct"}, False),
    ],
)
def test_nan_infinity_and_signed_zero(run, actual, expected, tolerance, ok):
    assert run([1, actual], [1, expected], dtype="float64", **tolerance).ok is ok


def test_64_bit_integers_are_never_rounded(run):
    assert not run([2**63 - 1], [2**63 - 2], dtype="int64").ok
    assert not run([2**63 - 1], [2**63 - 2], dtype="int64", abs=0.5).ok
    assert not run([2**60 + 1], [0], dtype="uint64", abs=2.0**60).ok
    assert run([2**60], [0], dtype="uint64", abs=2.0**60).ok
    assert run([2**63 - 1], [-(2**63)], dtype="int64").max_ulp == 2**64 - 1
    assert not run(str(2**64 - 1), str(2**64 - 2), "text", "uint64").ok


def test_size_grows_with_harm(run):
    reference = [1.0, 2.0, 3.0]
    small, large, wide, nan, short = (
        run(actual, reference)
        for actual in ([1, 2, 3.5], [1, 2, 3e38], [1, 2.5, 3.5], [1, 2, NAN], [1, 2])
    )
    assert all(worse(harm, small) and not worse(small, harm) for harm in (large, wide, short))
    assert worse(nan, large)
    assert worse(short, nan)
    assert not worse(nan, short)
    assert worse(run([NAN, 2, 9], reference), run([NAN, 2, 4], reference))
    assert not any(run([1, 2, 3.5], reference, abs=1).size)


def test_a_scaled_tolerance_follows_the_magnitude(run):
    assert run([0.5, 1], [0, 1], scaled=0.001, magnitude=[1000, 1]).ok
    assert not run([0, 1.5], [0, 1], scaled=0.001, magnitude=[1000, 1]).ok
    assert run([1, NAN], [1, NAN], scaled=1, magnitude=[1, NAN]).ok
    wide = np.array([1e6], "float32")
    assert run([2], [1], dtype="float16", scaled=1e-5, magnitude=wide, magnitude_dtype="float32").ok
    assert run([2], [1], "npy", "float16", scaled=1e-5, magnitude=wide).ok
    assert run("2", "1", "text", "int8", scaled=1e-5, magnitude="1e6").ok


@pytest.mark.parametrize(
    "magnitude", [None, b"", b"abc", [1], [1, 1, 1], [1, NAN], [1, INF], [1, -1], [NAN, NAN]]
)
def test_unusable_magnitudes_are_never_a_pass(run, magnitude):
    with pytest.raises(UnusableReferenceError, match="magnitude"):
        run([1, 2], [1, 2], scaled=1, magnitude=magnitude)


@pytest.mark.parametrize("same_output", [True, False])
@pytest.mark.parametrize(
    ("reference", "format", "dtype", "message"),
    [
        (None, "raw", "float32", "is missing"),
        (b"", "raw", "float32", "is empty"),
        (b"12345", "raw", "float32", "not a whole number"),
        (b"1234", "raw", None, "no dtype"),
        ([NAN, NAN], "raw", "float32", "nothing but NaN"),
        (b"\x80", "raw", "float8_e4m3fnuz", "nothing but NaN"),
        (" \r\n\n", "text", None, "no numbers"),
        ("1 oops", "text", None, "'oops' on line 1"),
        (np.zeros((0, 3)), "npy", None, "no numbers"),
        (np.zeros(3, "f2"), "npy", "float32", "holds float16, not the declared float32"),
        (np.zeros(3, "V2"), "npy", None, "a dtype must be declared"),
        (b"1234", "npy", None, "not an npy file"),
    ],
)
def test_comparing_nothing_is_never_ok(run, reference, format, dtype, message, same_output):
    with pytest.raises(UnusableReferenceError, match=message):
        run(reference if same_output else b"", reference, format, dtype)


@pytest.mark.parametrize(
    ("actual", "format", "problem"),
    [
        (None, "raw", "is missing"),
        (b"", "raw", "is empty"),
        (b"12345", "raw", "has 5 bytes, not a whole number of float32 elements"),
        ([1], "raw", "has 1 element, expected 2"),
        ([1, 2, 3], "raw", "has 3 elements, expected 2"),
        ([[1, 2]], "npy", "has shape (1, 2), expected (2,)"),
        (np.array([1, 2], "f2"), "npy", "holds float16, expected float32"),
        (np.array([1.0, 2.0]), "npy", "holds float64, expected float32"),
        (np.array([1, None]), "npy", "holds object, which cannot be compared"),
        (np.zeros(2, "V4"), "npy", "holds void32, which cannot be compared"),
        (saved(np.array([1, 2], "f4"))[:-1], "npy", "has 7 bytes of data, expected 8"),
        (saved(np.array([1, 2], "f4")) + b"!", "npy", "has 9 bytes of data, expected 8"),
    ],
)
def test_an_output_of_the_wrong_form_is_a_problem(run, actual, format, problem):
    difference = run(actual, [1, 2], format)
    assert (difference.ok, difference.summary) == (False, f"the output {problem}")


def test_a_damaged_npy_header_never_raises(run):
    good = saved(np.arange(6.0).reshape(2, 3))
    rng = random.Random(1)
    for _ in range(300):
        damaged = bytearray(good)
        damaged[rng.randrange(75)] = rng.choice(b"\0\x03\xff(),'{}-9 TOV<>")
        run(bytes(damaged), good, "npy", None)


@pytest.mark.parametrize("format", ["raw", "npy"])
@pytest.mark.parametrize("dtype", UNPACKED)
def test_every_dtype_is_read(run, dtype, format):
    assert run([1, 2], [1, 2], format, dtype).ok
    (worst,) = run([1, 4], [1, 2], format, dtype).worst
    assert (worst.index, complex(worst.actual), complex(worst.expected)) == ((1,), 4, 2)
    texts = ("(1,0) (4,0)", "1+0j 2+0j") if "complex" in dtype else ("1 4", "1 2")
    assert run(*texts, "text", dtype).worst == (worst,)


def test_packed_fp4_has_its_first_element_in_the_low_half(run):
    difference = run(b"\x21\xf3", b"\x21\x73", dtype="float4_e2m1fn_x2")
    assert difference.summary == "1 of 4 elements differs; the worst is [3]: -6.0, expected 6.0"
    assert difference.worst[0].actual_bits == "0xf"
    assert "0x21, which is no float4_e2m1fn" in run(b"\x21", b"\x01", dtype="float4_e2m1fn").problem


def test_npy_byte_order_does_not_matter(run):
    assert run(np.arange(5, dtype=">f4"), np.arange(5, dtype="<f4"), "npy", None).ok


@settings(max_examples=40)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=4), st.integers(1, 12), st.data())
def test_npy_storage_order_does_not_matter(run, shape, tile, data):
    reference = np.arange(math.prod(shape), dtype="i4").reshape(shape)
    index = tuple(data.draw(st.integers(0, length - 1)) for length in shape)
    actual = np.array(reference, ">i4", order="F")
    actual[index] = -1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "TILE_RUN", tile)
        assert [element.index for element in run(actual, reference, "npy", None).worst] == [index]


@pytest.mark.parametrize("block", [1, 3, 1000])
@pytest.mark.parametrize(
    "text",
    [
        "1,-2.5,nan,inf",
        "\ufeff1, -2.5,\r\n\r\nNaN, Infinity\r\n",
        "+1.0\t-25e-1\rnan(ind)\u00a0+INF",
        "0x1p+0 -0x1.4P1 nan inf",
        "[[1., -2.5],\n [nan, inf]]",
        "1.0D+00 -0.25d1 NAN inf",
        "1 \N{MINUS SIGN}2.5 1.#QNAN0 1.#INF00",
    ],
)
def test_text_is_read_as_programs_print_it(run, monkeypatch, text, block):
    monkeypatch.setattr("stackqual.gates.formats.numbers.files.BLOCK", block)
    assert run(text, "1 -2.5 nan inf", "text", None).ok


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize(
    ("text", "dtype"),
    [("1,2\n3,4", "int8"), ("1,2\n3.0,4.0", None), ("1,2,3,4", None), ("[1,2]\n[3,4]", None)],
)
def test_commas_that_can_only_separate(run, monkeypatch, text, dtype, block):
    monkeypatch.setattr("stackqual.gates.formats.numbers.files.BLOCK", block)
    assert run(text, "1 2 3 4", "text", dtype).ok


def test_integers_may_be_printed_as_floats_or_in_hex(run):
    assert run("9.007199254740993e+15 0x10 -3.0", "9007199254740993 16 -3", "text", "int64").ok


@pytest.mark.parametrize("block", [2, 1000])
@pytest.mark.parametrize(
    ("text", "dtype", "problem"),
    [
        ("1\n\n2 error:", None, "'error:' on line 3, which is not a number"),
        ("1;2", None, "not a number"),
        (b"1 \xff", None, "not a number"),
        ("0x3f800000", None, "not a number"),
        ("1\n2,,3", None, "no value before a comma on line 2"),
        ("1\n1,05", None, "comma on line 2 that may be part of a number"),
        ("1,5 2,5", None, "may be part of a number"),
        ("[1,5, 2,5]", None, "may be part of a number"),
        ("7\n-0,5\n1,25e-3\n", None, "comma on line 2 that may be part of a number, in '-0,5'"),
        ("1,234.5\n7.5", None, "may be part of a number"),
        ("1.234,5", None, "may be part of a number"),
        ("1,234,567", "int32", "may be part of a number"),
        ("x,y\n1.0,2.0", None, "'x' on line 1, which is not a number; leave out headers"),
        ("[0 1 ... 9]", "int8", "shortened for display"),
        ("1.0 ******", None, "overflowed its Fortran format"),
        ("1 2".encode("utf-16"), None, "write the file in UTF-8"),
        ("1e999", None, "float64 cannot hold"),
        ("0x1p9999", None, "float64 cannot hold"),
        ("9007199254740993", None, "declare an integer dtype"),
        ("1e39", "float32", "float32 cannot hold"),
        ("7", "float4_e2m1fn", "cannot hold"),
        ("nan", "float6_e2m3fn", "cannot hold"),
        ("inf", "float8_e4m3fn", "cannot hold"),
        ("1.5", "int8", "int8 cannot hold"),
        ("-1", "uint64", "uint64 cannot hold"),
        ("1e999999999", "int64", "cannot hold"),
        ("nan", "int8", "not an integer"),
    ],
)
def test_text_that_could_be_misread_is_named(run, monkeypatch, text, dtype, problem, block):
    monkeypatch.setattr("stackqual.gates.formats.numbers.files.BLOCK", block)
    assert problem in run(text, "1 2", "text", dtype).problem


def test_an_endless_word_is_not_held_in_memory(run):
    assert "too long to be a number" in run("1" * 300_000, "1", "text", None).problem


@pytest.mark.parametrize("format", ["raw", "text"])
def test_chunks_leave_no_seam(run, format):
    def printed(values):
        return " ".join(map(str, values.tolist())) if format == "text" else values

    reference = np.arange(2 * CHUNK, dtype="i4")
    actual = reference.copy()
    actual[: CHUNK + 1] += 1
    actual[-1] += 5
    difference = run(printed(actual), printed(reference), format, "int32")
    assert difference.mismatches == CHUNK + 2
    assert [element.index[0] for element in difference.worst] == [2 * CHUNK - 1, *range(7)]
    for longer, shorter in ((reference, reference[:CHUNK]), (reference[:CHUNK], reference)):
        assert (
            "elements, expected" in run(printed(longer), printed(shorter), format, "int32").problem
        )


def test_memory_does_not_grow_with_the_output(tmp_path):
    for name in "ab":
        with (tmp_path / name).open("wb") as file:
            file.seek(2**27 - 1)
            file.write(name.encode())
    tracemalloc.start()
    try:
        files = tmp_path / "a", tmp_path / "b"
        difference = compare(*files, format="raw", dtype="float32", tolerance=Tolerance())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert difference.mismatches == 1
    assert peak < 16 << 20


@pytest.mark.parametrize("dtype", NARROW)
def test_ulp_distance_counts_the_values_between(run, dtype):
    codes = np.arange(2 ** int(dtype[5]), dtype="u1").view(numpy_dtype(dtype))
    ladder = sorted({float(value) for value in codes if math.isfinite(value)})
    assert run(ladder[1:], ladder[:-1], dtype=dtype).histogram == {"1": len(ladder) - 1}
    assert run(ladder[:1], ladder[-1:], dtype=dtype).max_ulp == len(ladder) - 1


# An oracle in exact arithmetic, which uses neither NumPy nor the bits of a float to measure.
FORMATS = {"float16": "e", "float32": "f", "float64": "d", "int8": "b", "int64": "q", "uint64": "Q"}
PRECISION = {"e": (10, -14), "f": (23, -126), "d": (52, -1022)}


def steps_from_zero(value, code):
    if code not in PRECISION or value == 0:
        return int(value)
    fraction, lowest = PRECISION[code]
    exponent = max(math.frexp(value)[1] - 1, lowest)
    steps = (exponent - lowest) * 2**fraction + int(math.ldexp(abs(value), fraction - exponent))
    return steps if value > 0 else -steps


def oracle(left, right, code, keys):
    """Whether the elements match, or None if only the rounding of a float64 decides."""
    (got,), (wanted,) = struct.unpack("<" + code, left), struct.unpack("<" + code, right)
    exact = not keys.get("ulp") and "abs" not in keys
    if math.isnan(got) or math.isnan(wanted):
        rule = keys.get("nan", "bits" if exact else "equal")
        both = math.isnan(got) and math.isnan(wanted)
        return {"bits": left == right, "equal": both, "never": False}[rule]
    if math.isinf(got) or math.isinf(wanted):
        return got == wanted
    if got == wanted:
        return left == right or keys.get("signed_zero", not exact) in ("equal", True)
    if "abs" not in keys:
        return abs(steps_from_zero(got, code) - steps_from_zero(wanted, code)) <= keys.get("ulp", 0)
    error = abs(Fraction(got) - Fraction(wanted))
    limit = Fraction(keys["abs"]) + Fraction(keys["rel"]) * abs(Fraction(wanted))
    close = abs(error - limit) <= max(limit / 2**50, Fraction(1, 2**1074))
    return None if close or error > sys.float_info.max else error <= limit


@st.composite
def outputs(draw):
    dtype = draw(st.sampled_from(list(FORMATS)))
    code = FORMATS[dtype]
    size = struct.calcsize(code)
    top = 1 << 8 * size
    specials = [struct.pack("<" + code, v) for v in (INF, -INF, NAN) if code in PRECISION]
    edges = [0, top // 2, top - 1, *(int.from_bytes(value, "little") for value in specials)]
    word = st.sampled_from(edges) | st.integers(0, top - 1)
    pairs = []
    for wanted in draw(st.lists(word, min_size=1, max_size=12)):
        got = draw(word | st.integers(wanted - 3, wanted + 3)) % top
        pairs.append((got.to_bytes(size, "little"), wanted.to_bytes(size, "little")))
    one = struct.pack("<" + code, 1)
    return dtype, [*pairs, (one, one)]


RULES = {
    "nan": st.sampled_from(["bits", "equal", "never"]),
    "signed_zero": st.sampled_from(["distinct", "equal"]),
}
LIMIT = st.sampled_from([0, 1e-7, 0.001, 1.5]) | st.floats(0, 1e30)


@settings(max_examples=300)
@given(
    outputs(),
    st.fixed_dictionaries({}, optional={"ulp": st.integers(0, 3) | st.integers(0, 2**65), **RULES})
    | st.fixed_dictionaries({"abs": LIMIT, "rel": LIMIT}, optional=RULES),
)
def test_agrees_with_exact_arithmetic(run, case, keys):
    dtype, pairs = case
    pairs = [pair for pair in pairs if oracle(*pair, FORMATS[dtype], keys) is not None]
    wrong = {at for at, pair in enumerate(pairs) if not oracle(*pair, FORMATS[dtype], keys)}
    actual, reference = map(b"".join, zip(*pairs, strict=True))
    difference = run(actual, reference, dtype=dtype, **keys)
    assert (difference.mismatches, difference.ok) == (len(wrong), not wrong)
    assert len({element.index[0] for element in difference.worst} & wrong) == min(len(wrong), 8)
    assert sum(difference.histogram.values()) == len(pairs)
