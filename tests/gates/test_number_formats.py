"""Files of numbers as NumPy, safetensors and gfortran write them."""

import io
import json
import random
import warnings
import zipfile
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest

from stackqual.core.observations import Observation, Status, worse
from stackqual.gates.formats.numbers import files
from stackqual.gates.formats.numbers.comparison import compare
from stackqual.gates.formats.numbers.dtypes import CHUNK, rounded
from stackqual.gates.formats.numbers.tolerance import Tolerance, UnusableReferenceError

NAN, INF = np.nan, np.inf
TAGS = {"float32": "F32", "int64": "I64", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3"}


def npy(*arrays):
    file = io.BytesIO()
    for array in arrays:
        np.save(file, array)
    return file.getvalue()


def npz(save=np.savez_compressed, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def safetensors(**arrays):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data := data + array.tobytes())]
        tag = TAGS[array.dtype.name]
        header[name] = {"dtype": tag, "shape": array.shape, "data_offsets": offsets}
    return framed(header, data)


def framed(header, data):
    text = json.dumps(header).encode() + b"  "
    return len(text).to_bytes(8, "little") + text + data


def f32(*values):
    return np.array(values, "f4")


@pytest.fixture
def run(tmp_path):
    def run(actual, reference, format="npy", dtype=None, wide=None, magnitude=b"", **tolerance):
        for name, data in {"a": actual, "r": reference, "m": magnitude}.items():
            content = npy(data) if isinstance(data, np.ndarray) else data
            (tmp_path / name).write_bytes(content.encode() if isinstance(data, str) else content)
        return compare(
            tmp_path / "a",
            tmp_path / "r",
            format=format,
            dtype=dtype,
            reference_dtype=wide,
            tolerance=Tolerance(**tolerance),
            magnitude=tmp_path / "m",
        )

    return run


def is_worse(before, after):
    runs = (
        Observation(Status.OK if found.ok else Status.WRONG, output="x", defects=found.defects)
        for found in (before, after)
    )
    return worse(*runs)


@pytest.mark.parametrize("format", ["raw", "text"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("npy", npy(f32(1))), ("npz", npz(a=f32(1))), ("safetensors", safetensors(a=f32(1)))],
    ids=["npy", "npz", "safetensors"],
)
def test_a_header_is_never_read_as_numbers(run, format, name, content):
    advice = f'needs format = "{name}"'
    with pytest.raises(UnusableReferenceError, match=advice):
        run(content, content, format, "uint8", abs=1)
    assert advice in run(content, b"1", format, "uint8").problem


def test_raw_numbers_that_start_like_a_header_are_still_numbers(run):
    for content in (b"PK\3\4" * 8, np.array([8, ord("{"), 3], "<i8").tobytes()):
        assert run(content, content, "raw", "int32").ok


def test_a_complex_error_is_measured_in_the_plane(run):
    right = np.array([1000, 1j], "c8")
    assert run(right + np.array([0.5j, 0], "c8"), right, rel=1e-3).ok
    wrong = run(right + np.array([0.8 + 0.8j, 0], "c8"), right, rel=1e-3)
    assert (wrong.elements, wrong.mismatches, wrong.worst[0].index) == (2, 1, (0,))
    assert not run(right.conj(), right, ulp=4).ok
    assert not run(np.array([complex(NAN, 2), 1]), np.array([complex(NAN, 1), 1]), abs=0.1).ok
    assert run(right.astype(">c8"), right).ok
    assert run(right + np.complex64(0.5j), right, scaled=0.1, magnitude=f32(9, 9)).ok
    assert "holds float32, expected complex64" in run(f32(1000, 0), right, abs=9).problem


def test_complex_verdicts_agree_with_numpy(run):
    rng = np.random.default_rng(1)
    right, noise = (rng.normal(size=(CHUNK + 9, 2)).view("c16") for _ in range(2))
    actual = np.asfortranarray((right + noise * 1e-3).reshape(-1, 5))
    close = np.isclose(actual, right := right.reshape(-1, 5), rtol=1e-3, atol=1e-4)
    assert run(actual, right, rel=1e-3, abs=1e-4).mismatches == np.count_nonzero(~close) > 0


def test_no_tolerance_reaches_a_truth_value_or_an_index_beside_floats(run):
    mask = np.array([True, False])
    assert run(mask, mask, abs=1).ok
    assert run(~mask, mask, abs=1).mismatches == 2
    assert run("T F .", "1 0 0", "text", "bool").problem
    assert run("[ True False]", "T F", "text", "bool").ok
    assert "0x02, which is no bool" in run(b"\2", b"\1", "raw", "bool").problem
    assert run(np.array([50001]), np.array([50000]), rel=1e-3).ok
    right = npy(f32(1), np.array([50000]))
    assert run(npy(f32(1.0001), np.array([50000])), right, rel=1e-3).ok
    assert not run(npy(f32(1), np.array([50001])), right, rel=1e-3).ok


@pytest.mark.parametrize(("write", "format"), [(npz, "npz"), (safetensors, "safetensors")])
def test_arrays_go_by_name(run, write, format):
    a, b, none = f32(1, 2), np.array([[3, 4]]), f32()
    right = write(a=a, b=b, none=none)
    assert run(write(none=none, b=b, a=a), right, format).summary == "4 elements match"
    for arrays, said in [
        ({"a": a, "b": np.array([[3, 5]]), "none": none}, "the worst is b[0, 1]: 5, expected 4"),
        ({"a": a, "b": b}, "array none of the output is missing"),
        ({"a": a, "b": b.T, "none": none}, "array b of the output has shape (2, 1)"),
        ({"a": a, "b": b, "none": none, "c": a}, "has an extra array c"),
    ]:
        found = run(write(**arrays), right, format)
        assert (found.ok, said in found.summary) == (False, True)
    assert run(a, right, format).problem == "the output has one unnamed array, expected 3 arrays"


def test_arrays_in_a_row_go_by_position(run):
    a, b = f32(1, 2), np.asfortranarray(np.arange(6.0).reshape(2, 3))
    assert run(npy(a, b, a), npy(a, b.copy(), a)).ok
    assert run(npz(np.savez, arr_0=a, arr_1=b), npy(a, b.copy())).ok
    assert "arr_2[1]" in run(npy(a, b, f32(1, 3)), npy(a, b, a)).summary
    assert not run(npy(a, b), npy(a, b, a)).ok
    assert not run(npy(a, b), npy(a)).ok


def test_an_old_error_in_one_array_hides_none_in_another(run):
    def found(a, b):
        return run(npz(a=a, b=b), npz(a=f32(1, 1), b=f32(1)))

    old = found(f32(9, 9), f32(1))
    assert is_worse(old, found(f32(9, 1), f32(2)))
    assert not is_worse(old, found(f32(9, 1), f32(1)))
    assert is_worse(found(f32(1), f32(1)), found(f32(1), f32(2)))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_safetensors_names_its_narrow_floats(run, dtype):
    def tensor(*values):
        return safetensors(w=np.array(values, dtype))

    assert "w[1]: 4.0, expected 2.0" in run(tensor(1, 4), tensor(1, 2), "safetensors").summary
    assert run(tensor(1, 2), safetensors(w=f32(1.001, 2)), "safetensors").ok


@pytest.mark.parametrize(
    ("tensor", "said"),
    [
        ({"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}, "no valid type, shape and place"),
        ({"dtype": "F32", "shape": [1], "data_offsets": [4, 8]}, "no valid type, shape and place"),
        ({"dtype": "F32", "shape": [-1], "data_offsets": [0, 4]}, "no valid type, shape and place"),
        ({"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}, "8 bytes of data, expected 4"),
        ({"dtype": "F6_E2M3", "shape": [8], "data_offsets": [0, 6]}, "cannot be compared"),
    ],
)
def test_a_false_safetensors_header_is_named(run, tensor, said):
    right = safetensors(w=f32(1))
    assert said in run(framed({"w": tensor}, bytes(8)), right, "safetensors").problem


def test_an_array_that_is_given_twice_is_refused(run):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for value in (2, 1):
            archive.writestr("a.npy", npy(f32(value)))
    assert "no further array" in run(file.getvalue(), npz(a=f32(1))).problem


@pytest.mark.parametrize("write", [npz, safetensors])
def test_a_damaged_container_never_raises(run, write):
    good, rng = write(a=f32(1, 2, 3), b=np.asfortranarray([[1, 2], [3, 4]])), random.Random(1)
    passed = 0
    for _ in range(100):
        damaged = bytearray(good)
        damaged[rng.randrange(len(good))] ^= rng.randrange(1, 256)
        passed += run(bytes(damaged), good).ok
        with suppress(UnusableReferenceError):
            run(good, bytes(damaged))
    assert passed < 70


def test_a_wider_reference_is_rounded_for_ulp_and_not_for_errors(run):
    right = np.array([0.1, 1e39, NAN])
    with np.errstate(over="ignore"):
        near = right.astype("f4")
    assert run(near, right).ok
    assert run(near, right, dtype="float32", rel=1e-7).ok
    assert run(near.tobytes(), right.tobytes(), "raw", "float32", "float64").ok
    assert run(near, right, abs=1e-12).mismatches == 1
    assert run(np.nextafter(near, np.float32(0)), right).mismatches == 2
    assert run(right, right.astype(np.longdouble)).ok
    assert run(np.array([0.1j], "c8"), np.array([0.1j])).ok
    assert not run(np.array([1], "i4"), np.array([2**32 + 1]), ulp=9).ok
    assert "holds float64, expected float32" in run(right, near).problem


@pytest.mark.parametrize(("dtype", "value"), [("float8_e4m3fn", NAN), ("float4_e2m1fn", 6)])
def test_a_value_beyond_a_narrow_type_matches_nothing(run, dtype, value):
    actual = np.array([value], getattr(ml_dtypes, dtype)).tobytes()
    assert not run(actual, f32(1e6).tobytes(), "raw", dtype, "float32", ulp=1).ok


def test_a_reference_is_rounded_once():
    just_above_a_tie = np.array([1 + 2**-8 + 2**-40, 1 + 2**-8, -1 - 2**-8 - 2**-40])
    near = rounded(just_above_a_tie, np.dtype(ml_dtypes.bfloat16))
    assert near.astype(float).tolist() == [1 + 2**-7, 1, -1 - 2**-7]


def test_an_output_may_not_become_narrower_than_the_baselines(run):
    double, single, half = (run(np.ones(1, f"f{n}"), np.ones(1), ulp=1) for n in (8, 4, 2))
    assert all(found.ok for found in (double, single, half))
    assert is_worse(double, single)
    assert is_worse(single, half)
    assert not is_worse(single, single)
    assert not is_worse(half, single)


@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize(
    ("printed", "meant", "dtype"),
    [
        ("  0.1250-120 -1.0000+200 -100.0000+198", "1.25e-121 -1e200 -1e200", None),
        ("0.1250D+01 1.5Q-02 0.1250E-120", "1.25 0.015 1.25e-121", None),
        ("-0.1000E+01-0.2000E+01-.3000-120\n-1.000-2.000", "-1 -2 -3e-121 -1 -2", None),
        (" Inf -Inf  Infinity +Infinity NaN", "inf -inf inf inf nan", None),
        ("   (1.5000,-2.0000)   (0.1000-119,\n 3.0D0)", "1.5-2j 1e-120+3j", "complex128"),
        (" (1.5e+00-2.0e+00j)\n (nan+0.0e+00j)", "(1.5,-2) (nan,0)", "complex64"),
        ("[1.5-2.e+00j 3. +4.e-30j]", "[(1.5-2j), (3+4e-30j)]", "complex64"),
        ("[2j, -1j]", "(0,2) (0,-1)", "complex64"),
    ],
)
def test_text_as_fortran_and_numpy_print_it(run, monkeypatch, printed, meant, dtype, block):
    monkeypatch.setattr(files, "BLOCK", block)
    assert run(printed, meant, "text", dtype).ok


@pytest.mark.parametrize(
    ("printed", "dtype", "said"),
    [
        ("0.1250-121", None, "1 of 1 element differs"),
        ("0.1250-12", None, "not a number"),
        ("1-120", None, "not a number"),
        ("0.1000E+010.50", None, "not a number"),
        ("0.1250E-120*****", None, "overflowed its Fortran format"),
        ("3*1.0", None, "repeat counts"),
        ("(1.5,-2.0)", None, 'a dtype such as "complex128"'),
        ("(1,2)\n(1,5;-2,0)", "complex64", "'(1' on line 2, which is not a complex number"),
        ("1.5 2.5", "complex64", "not a complex number"),
        ("(1,2", "complex64", "not a complex number"),
        ("\n(1,****)", "complex64", "on line 2, which is not a number; the number overflowed"),
    ],
)
def test_text_that_is_not_the_same_numbers(run, printed, dtype, said):
    assert said in run(printed, "(1,2)" if dtype else "0.1250-120", "text", dtype).summary
