"""Counting instructions, with the real valgrind and perf."""

import subprocess

import pytest

from stackqual.core.errors import MachineFaultError
from stackqual.core.observations import Status
from stackqual.gates.benchmark import gate as gate_module
from stackqual.gates.benchmark.counters import PartialCountError, Perf, Valgrind
from stackqual.gates.benchmark.rounds import BenchmarkAttempt
from stackqual.gates.registry import gate_from
from stackqual.gates.task import TaskContext
from stackqual_workers.runner_process import RunnerProcess
from tests.support.programs import program

WORK = 3_000_000
"""About how many instructions one step `w` takes."""
STEPS = r"""
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/valgrind.h>
int main(int argc, char **argv, char **env) {
    for (char *step = argv[1]; *step; step++) {
        char *rest[] = {argv[0], step + 1, 0};
        int pid, ready[2];
        switch (*step) {
        case 'w': for (int n = 0; n < 1000; n++) asm volatile(".rept 3000; nop; .endr"); break;
        case 'l': for (int n = 0; n < 1000000; n++) asm volatile(""); break;
        case 'e': execv(argv[0], rest);
        case 'f': if (!fork()) break; wait(0); return 0;
        case 'v': if (!vfork()) execv(argv[0], rest); wait(0); return 0;
        case 's': posix_spawn(&pid, argv[0], 0, 0, rest, env); wait(0); return 0;
        case 'd': pipe(ready); if (!fork()) write(ready[1], "", 1), pause();
                  read(ready[0], &pid, 1); break;
        case 'c': raise(SIGSEGV);
        case 'x': return 3;
        case 'h': pause();
        case 'V': if (!RUNNING_ON_VALGRIND) return 0; break;
        }
    }
}
"""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """A program whose argument lists what it does, one letter for each step."""
    program("valgrind", "valgrind")
    path = tmp_path_factory.mktemp("steps") / "steps"
    compiler = [program("gcc", "gcc"), "-O1", "-w", "-static", "-xc", "-", "-o", path]
    subprocess.run(compiler, input=STEPS, text=True, check=True)
    return str(path)


@pytest.fixture
def context(tmp_path):
    def side(name):
        (tree := tmp_path / name).mkdir()
        (folder := tmp_path / f"{name}-100%").mkdir()
        env = {"PATH": "/usr/bin:/bin"}
        return TaskContext(runner, None, counting("true"), env, folder, {"tree": str(tree)}, None)

    runner = RunnerProcess()
    context = side("candidate")
    context.rival = side("baseline")
    yield context
    runner.close()


def counting(run, **keys):
    return gate_from({"kind": "benchmark", "run": run, "measure": "instructions", **keys})


def count(counter, context, command):
    return counter.count(context, lambda inner: inner.run(command))


def test_each_instruction_counts_once_across_every_way_to_start_a_process(context, steps):
    counted = count(Valgrind(), context, f"{steps} wewfwewvwsw; true")
    assert counted.instructions == pytest.approx(6 * WORK, abs=WORK / 3)


def test_the_tree_cannot_configure_valgrind(context, steps, tmp_path):
    (tmp_path / "candidate/.valgrindrc").write_text("--collect-atstart=no")
    assert count(Valgrind(), context, (steps, "w")).instructions > WORK


def test_a_file_in_place_of_the_pipe_is_no_count(context):
    pipe = f"'{context.folder}/counter/results/pipe'"
    lines = r"desc: Trigger: Program termination\nsummary: 1\n"
    counted = count(Valgrind(), context, f"printf '{lines}' > {pipe}; exec rm {pipe}")
    assert counted[1:] == (None, "the counter's results were removed or replaced")


@pytest.mark.parametrize(
    ("letters", "status", "words", "uncounted"),
    [
        ("x", Status.FAILED, "exit 3", False),
        ("c", Status.CRASHED, "Segmentation fault", False),
        ("h", Status.TIMEOUT, "still running", False),
        ("Vc", Status.FAILED, "fails only under valgrind: ", True),
        ("d", Status.FAILED, "missed 1 of the command's 2 processes", True),
    ],
)
def test_only_a_failure_without_valgrind_is_the_commands(
    context, steps, letters, status, words, uncounted
):
    context.limits = gate = counting([steps, letters], timeout=0.2 if letters == "h" else 60)
    failure = gate._count(Valgrind(), context)
    assert (failure.status, failure.uncounted) == (status, uncounted)
    assert words in failure.message


def test_a_worker_without_a_counter_is_told_what_to_install(context):
    context.env = {"PATH": "/nowhere"}
    with pytest.raises(MachineFaultError, match=r"valgrind: it is not installed.*apt install"):
        counting(":").execute(None, None, context)


@pytest.fixture
def page_faults():
    """Most virtual machines have no counters, so these tests have perf count a kernel event."""
    trial = [program("perf", "linux-perf"), "stat", "-e", "page-faults:u", "true"]
    if subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this machine forbids perf")
    return Perf("page-faults:u")


def test_perf_counts_children_and_keeps_the_exit_status(context, steps, page_faults):
    alone, parent = (count(page_faults, context, (steps, one)) for one in ("w", "ssssssw"))
    assert parent.instructions > alone.instructions + 6 * 10
    for letter, status in (("x", Status.FAILED), ("c", Status.CRASHED)):
        assert count(page_faults, context, (steps, letter)).run.status(None, None)[0] is status


def test_a_partial_count_restarts_both_sides_on_the_next_counter(
    context, steps, page_faults, monkeypatch
):
    monkeypatch.setattr(gate_module, "COUNTERS", (page_faults, Valgrind()))
    # The baseline adds a line to perf's results, which valgrind's reader ignores.
    context.rival.env["P"] = f"{context.rival.folder}/counter/results/pipe"
    gate = counting('[ ! -p "$P" ] || echo \'1;;x;1;100.00\' > "$P"', repeats=2)
    attempt = BenchmarkAttempt.model_validate(gate.execute(None, None, context).detail)
    assert (attempt.counter.split()[0], attempt.rounds) == ("valgrind", 2)
    assert all(min(side["instructions"].samples) > 10_000 for side in attempt.series.values())


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["<not supported>;;instructions:u;0;100.00;;"], "not available"),
        (["<not counted>;;instructions:u;0;0.00;;"], "not available"),
        (["0;;instructions:u;812;100.00;;"], "not available"),
        (["9000;;instructions:u;812;66.67;;"], "only 66.67% of the run"),
        (
            ["9;;cpu_core/instructions:u/;8;100.00", "9;;cpu_atom/instructions:u/;8;1.00"],
            "2 counts",
        ),
    ],
)
def test_perfs_partial_counts_are_refused(lines, words):
    with pytest.raises(PartialCountError, match=words):
        Perf().total(lines, None)


def test_work_before_an_exec_counts_in_a_stripped_program(context, steps, tmp_path):
    subprocess.run([program("strip", "binutils"), steps, "-o", tmp_path / "bare"], check=True)
    counted = count(Valgrind(), context, (str(tmp_path / "bare"), "l" * 10 + "e"))
    assert counted.instructions > 9 * 2_000_000
