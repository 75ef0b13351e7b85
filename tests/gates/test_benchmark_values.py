import json
import subprocess
from math import inf, nan

import pytest

from stackqual.gates.benchmark.rounds import MOST_BYTES, UnreadableValuesError, Value, read_values
from tests.support.programs import program


@pytest.fixture
def read(tmp_path):
    def read(content, form="values"):
        path = tmp_path / "output"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_values(path, form)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "gemm 4326.5 TOPS\ncycles 900\n",
        "\ufeffgemm\t4.3265e3\tTOPS\r\n\r\n# a remark\r\n  cycles: 900",
    ],
)
def test_lines_as_tools_print_them(read, text):
    assert read(text) == {"gemm": Value(4326.5, "TOPS"), "cycles": Value(900, "")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no value"),
        ("# nothing\n", "no value"),
        ("a 1\ngemm 4,326 TOPS", "'gemm 4,326 TOPS' on line 2, which is not NAME VALUE"),
        ("gemm 12ms", "line 1"),
        ("gemm", "line 1"),
        ("gemm 1 2 3", "line 1"),
        ("gemm 4 326", "line 1"),
        ("gemm 1024 5.3", "line 1"),
        ("a 1\na 2", "'a' a second time on line 2"),
        (b"a 1 \xb5s", "not UTF-8"),
        ("a\x1b[31m 1", "not printable"),
        ("a" * 301 + " 1", "longer than 300"),
        ("".join(f"n{n} 1\n" for n in range(1001)), "more than 1,000 names"),
        (b"\n" * (MOST_BYTES + 1), "more than 4 MiB"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(UnreadableValuesError, match=message):
        read(content)


def test_a_unit_may_start_with_a_digit(read):
    assert read("rate 3 1/s") == {"rate": Value(3, "1/s")}


def test_a_folder_is_no_value(tmp_path):
    with pytest.raises(UnreadableValuesError, match="no value"):
        read_values(tmp_path, "values")


def test_google_benchmark(read):
    def entry(name, aggregate=None, **more):
        named = {"name": f"{name}_{aggregate}", "aggregate_name": aggregate} if aggregate else {}
        return {"name": name, "run_name": name, "time_unit": "us", **named, **more}

    entries = [
        *(entry("sum/8", real_time=time) for time in (1, 2, 9)),
        entry("sum/8", "mean", real_time=4),
        entry("sum/8", "median", real_time=2),
        entry("sum", "BigO", real_coefficient=1.1),
        entry("aggregated", "median", real_time=3, time_unit="ms", rate=inf, ratio=nan),
        entry("aggregated", "stddev", real_time=0),
        entry("broken", real_time=5),
        entry("broken", real_time=5, error_occurred=True, error_message="no\ndevice"),
        entry("skipped", real_time=0, skipped=True, skip_message="no such unit"),
    ]
    values = read(json.dumps({"context": {}, "benchmarks": entries}), "google-benchmark")
    assert values.pop("broken").absence == ("error", "no\\ndevice")
    assert values.pop("skipped").absence == ("skipped", "no such unit")
    assert values == {"sum/8": Value(2000, "ns"), "aggregated": Value(3e6, "ns")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("BM_sum 12 ns", "Invalid JSON"),
        ("{}", "benchmarks: Field required"),
        ('{"benchmarks": []}', "no value"),
        ('{"benchmarks": [{"name": "a", "time_unit": "h"}]}', "benchmarks.0.time_unit"),
        ('{"benchmarks": [{"name": "a"}, {"name": "a", "family_index": 1}]}', "several .* 'a'"),
    ],
)
def test_other_json_is_refused(read, text, message):
    with pytest.raises(UnreadableValuesError, match=message):
        read(text, "google-benchmark")


@pytest.fixture
def hyperfine(tmp_path):
    def run(*arguments):
        command = [program("hyperfine", "hyperfine"), "-N", "--runs=2", "--export-json=report"]
        subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, check=True)
        return read_values(tmp_path / "report", "hyperfine")

    return run


def test_hyperfine_reports_seconds_and_the_failures_that_it_ignored(hyperfine):
    values = hyperfine("-i", "--time-unit=millisecond", "sleep 0.02", "false", "sh -c '\nkill $$'")
    assert values["sleep 0.02"].unit == "s"
    assert 0.02 <= values["sleep 0.02"].number < 20
    assert values["false"].absence == ("error", "exit 1")
    assert values["sh -c ' kill $$'"].absence.kind == "error"


def test_hyperfines_commands_need_distinct_names(hyperfine):
    assert [*hyperfine("-L", "n", "1,2", "echo {n}")] == ["echo 1", "echo 2"]
    assert [*hyperfine("-L", "n", "1,2", "true")] == ["true (n = 1)", "true (n = 2)"]
    with pytest.raises(UnreadableValuesError, match=r"several .* 'true'; give each"):
        hyperfine("true", "true")


def test_pytest_benchmark(read):
    def report(*names):
        stats = {"median": 2e-6, "mean": 1, "data": [2.0000000000000003e-06] * 100_000}
        entries = [{"name": "test_sum[8]", "fullname": name, "stats": stats} for name in names]
        return read(json.dumps({"benchmarks": entries}), "pytest-benchmark")

    names = "a.py::test_sum[8]", "b.py::test_sum[8]"
    assert report(*names) == dict.fromkeys(names, Value(pytest.approx(2000), "ns"))
    with pytest.raises(UnreadableValuesError, match="several benchmarks named 'a'"):
        report("a", "a")


@pytest.mark.parametrize("form", ["hyperfine", "pytest-benchmark"])
def test_the_json_of_another_tool_is_refused(read, form):
    with pytest.raises(UnreadableValuesError, match=f"did not report {form}'s JSON .*required"):
        read('{"benchmarks": [{"name": "a", "real_time": 1}]}', form)
