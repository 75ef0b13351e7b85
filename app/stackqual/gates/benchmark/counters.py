"""Counts the instructions that a command and all its children execute in user space.

``perf stat`` reads the processor's counters, and valgrind emulates the processor where that does
not work. Both write to a pipe that the worker reads while the command runs. A file would not do:
the command could edit it, and valgrind would empty it each time that a process calls ``exec``.
"""

import os
import re
import select
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import ClassVar, NamedTuple

from stackqual.core.errors import MachineFaultError
from stackqual.core.observations import Status
from stackqual.gates.files import read_ends
from stackqual.gates.runs import Ending, Launch, Mounts, Run, Runner
from stackqual.gates.task import TaskContext

_MOST_LINES, _LONGEST_LINE = 500_000, 200
_DISTURBED = "the counter's results were removed or replaced"


class PartialCountError(Exception):
    """The counter missed a part of the run, so its count is no evidence."""


class CountedRun(NamedTuple):
    run: Run
    instructions: int | None = None
    problem: str = _DISTURBED
    """Why there is no count, if there is none."""


class InstructionCounter(ABC):
    """A program that runs a command and counts its instructions."""

    program: ClassVar[str]
    kept_lines: ClassVar[re.Pattern[bytes]]
    """Matches the lines of the counter's results that ``total`` needs."""
    depends_on_machine: ClassVar[bool] = False
    """Whether a partial count is the machine's fault, so that the next counter should be tried."""

    @abstractmethod
    def prefix(self, pipe: str, logs: str) -> list[str]:
        """The words that go before the command."""

    @abstractmethod
    def total(self, lines: Sequence[str], logs: Path) -> int:
        """The count of one run. Raises ``PartialCountError`` if it is incomplete."""

    def count(self, context: TaskContext, start: Callable[[TaskContext], Run]) -> CountedRun:
        """Call ``start`` with a context in which its command is counted."""
        logs = context.place("counter", "results").parent
        shutil.rmtree(logs)
        # The worker removes pipes from the top two levels of a scratch folder.
        pipe = logs / "results" / "pipe"
        pipe.parent.mkdir(parents=True)
        os.mkfifo(pipe)
        prefix = self.prefix(context.mounts.inside(pipe), context.mounts.inside(logs))
        with _reading(pipe, self.kept_lines) as lines:
            run = start(replace(context, runner=_Prefixed(context.runner, prefix)))
        try:
            return CountedRun(run, self.total(lines, logs)) if lines else CountedRun(run)
        except PartialCountError as error:
            return CountedRun(run, problem=str(error))

    def identify(self, context: TaskContext) -> str:
        """Try the counter, and return its version. Raises ``MachineFaultError`` if it fails."""
        if not shutil.which(self.program, path=context.env["PATH"]):
            raise MachineFaultError("it is not installed")
        trial = self.count(context, lambda counting: counting.run(("/bin/sh", "-c", ":")))
        status, message = trial.run.status(None, None)
        if status is not Status.OK or not trial.instructions:
            raise MachineFaultError(message or trial.problem)
        printed = read_ends(context.run((self.program, "--version")).log, 1 << 12)
        version = re.search(r"\d+\.\d[\w.+-]{0,60}", printed.decode(errors="replace"))
        return f"{self.program} {version[0]}" if version else self.program


@dataclass(frozen=True)
class Perf(InstructionCounter):
    """The processor's own counters."""

    program = "perf"
    kept_lines = re.compile(rb"^[^#\n].*", re.MULTILINE)
    depends_on_machine = True

    event: str = "instructions:u"

    def prefix(self, pipe: str, logs: str) -> list[str]:
        # perf exits 0 when a signal kills its child, so a shell turns the signal into a status.
        shell = ["/bin/sh", "-c", '(exec "$@"); exit $?', "sh"]
        return ["perf", "stat", "--no-scale", "-x", ";", "-e", self.event, "-o", pipe, "--", *shell]

    def total(self, lines: Sequence[str], logs: Path) -> int:
        # A line has the count, its unit, the event, the time counted, and that time's percentage.
        rows = [fields for line in lines if len(fields := line.split(";")) >= 5 and fields[2]]
        if len(rows) != 1:
            raise PartialCountError(f"perf reported {len(rows)} counts instead of one")
        count, _, event, _, share, *_ = rows[0]
        # Some versions of perf measure time instead when they cannot count an event.
        if not count.isdecimal() or not int(count) or self.event.partition(":")[0] not in event:
            raise PartialCountError("the processor's counters are not available")
        if not re.fullmatch(r"100[.,]0+", share):
            raise PartialCountError(f"the processor counted for only {share}% of the run")
        return int(count)


class Valgrind(InstructionCounter):
    """Valgrind's tool Callgrind.

    Cachegrind is faster, but it counts a parent's work again in each forked child, and it forgets
    the work before an ``exec``. Callgrind can report and reset its count before both.
    """

    program = "valgrind"
    kept_lines = re.compile(rb"^(?:desc: Trigger: .*|summary: \d{1,20})$", re.MULTILINE)
    _REPORT_BEFORE = (
        *("fork", "__libc_fork", "_Fork", "vfork", "__vfork", "posix_spawn*"),
        *("execve", "execveat", "fexecve"),
    )

    def prefix(self, pipe: str, logs: str) -> list[str]:
        pipe, logs = (path.replace("%", "%%") for path in (pipe, logs))
        return [
            *("valgrind", "--tool=callgrind", "--quiet", "--vgdb=no", "--trace-children=yes"),
            # Otherwise a .valgrindrc in the pull's tree could leave work out of the count.
            "--command-line-only=yes",
            *("--combine-dumps=yes", "--dump-line=no", "--separate-recs=1"),
            # In a stripped program no function is found, and `exec` loses the unreported count.
            "--dump-every-bb=200000",
            *(f"--dump-before={function}" for function in self._REPORT_BEFORE),
            *(f"--callgrind-out-file={pipe}", f"--log-file={logs}/%p.log", "--"),
        ]

    def total(self, lines: Sequence[str], logs: Path) -> int:
        counts = [int(line.split()[1]) for line in lines if line.startswith("summary: ")]
        if not sum(counts) or 2 * len(counts) != len(lines):
            raise PartialCountError("valgrind's results are incomplete")
        # Every process opens a log when it starts, and reports a count when it ends.
        started = sum(name.endswith(".log") for name in os.listdir(logs))
        if (lost := started - lines.count("desc: Trigger: Program termination")) > 0:
            raise PartialCountError(
                f"valgrind missed {lost:,} of the command's {started:,} processes, "
                "as it does if one is killed or left running"
            )
        if lost:
            raise PartialCountError(_DISTURBED)
        return sum(counts)


COUNTERS: tuple[InstructionCounter, ...] = (Perf(), Valgrind())
"""The counters, from the most preferred."""


@dataclass(frozen=True)
class _Prefixed:
    """A runner that puts some words before each command."""

    runner: Runner
    prefix: Sequence[str]

    def run(self, launch: Launch, mounts: Mounts) -> Ending:
        return self.runner.run(launch._replace(argv=[*self.prefix, *launch.argv]), mounts)


@contextmanager
def _reading(pipe: Path, wanted: re.Pattern[bytes]) -> Iterator[list[str]]:
    """Read a named pipe during the block, and collect the wanted lines in the list.

    The list ends up empty if the pipe was replaced, or if it gave too many lines.
    """
    lines: list[str] = []
    ended = Event()

    def read(descriptor: int) -> None:
        waiting, rest, is_last = select.poll(), b"", False
        waiting.register(descriptor, select.POLLIN)
        while not is_last:
            is_last = ended.is_set()
            waiting.poll(0 if is_last else 20)
            with suppress(BlockingIOError):
                text, _, rest = (rest + os.read(descriptor, 1 << 20)).rpartition(b"\n")
                rest = rest[:_LONGEST_LINE]
                if len(lines) <= _MOST_LINES:
                    found = wanted.findall(text)
                    lines.extend(line[:_LONGEST_LINE].decode(errors="replace") for line in found)

    # The pipe is open for writing too, so that it does not end each time that a writer closes it.
    descriptor = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
    try:
        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(read, descriptor)
            try:
                yield lines
            finally:
                ended.set()
        reader.result()
        is_intact = os.path.lexists(pipe) and os.path.samestat(os.fstat(descriptor), pipe.lstat())
        if not is_intact or len(lines) > _MOST_LINES:
            lines.clear()
    finally:
        os.close(descriptor)
