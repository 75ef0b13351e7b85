"""One run of one command: how it starts, how it ended, and whether the machine is to blame.

This module also makes sanitizers write their reports to files. A report then counts as a crash,
even if a test runner or a script hides the output.
"""

import os
import re
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from stackqual.core.commands import Command, programs
from stackqual.core.observations import Status
from stackqual.core.policy_fields import Limits, Match
from stackqual.gates.causes import Cause, cause_in_file, first_error
from stackqual.gates.files import read_ends, regular_size, search_file

_SHEBANG = re.compile(rb"#! *(/[\w./+-]+)[ \t\n]")
_SANDBOX_HINT = "add its folder to STACKQUAL_SANDBOX_PATHS"
_MISSING = re.compile(
    r"no such file|not found|not exist|(?:cannot|can't|could not|couldn't|unable to|failed to) "
    r"(?:open|find|read|load|access|cd)|ENOENT|NoSuchFile",
    re.IGNORECASE,
)
_PATH = re.compile(r"""(?<![\w./~}-])(?=(/[^\0'"`:,;()<>\u2019]+))""")
_OFFLINE = re.compile(
    r"Temporary failure in name resolution|Could not resolve host|Network is unreachable|EAI_AGAIN"
)
_MOST_LINES, _MOST_PATHS, _LONGEST_LINE = 20, 8, 1000
# A shell exits with 128 plus the signal's number when a signal kills its child.
_CRASHES = {
    128 + number: number
    for number in (
        signal.SIGABRT,
        signal.SIGBUS,
        signal.SIGFPE,
        signal.SIGILL,
        signal.SIGKILL,
        signal.SIGSEGV,
    )
}
_FETCHING = re.compile(
    r"download|fetch|clon(?:e|ing)|failed to get|find a version|distribution", re.IGNORECASE
)
_NO_LIBRARY = re.compile(r"^(\S+): error while loading shared libraries: (\S+):", re.MULTILINE)
_NOT_FOUND = re.compile(
    r": (?P<shell>[\w./+-]+): (?:command )?not found$"
    r"|^(?:g?make(?:\[\d+\])?|\S*env|nice|timeout|xargs): (?:failed to run command )?"
    r"['\u2018]?(?P<exec>[\w./+-]+)['\u2019]?: No such file or directory$",
    re.MULTILINE,
)

_SANITIZER_REPORT = (
    r"(?:ERROR|WARNING|SUMMARY): "
    r"(?:Address|HWAddress|Leak|Memory|Thread|Type|UndefinedBehavior)Sanitizer: "
    r"|(?<=[\d>)]: )runtime error: "
)
_SANITIZER_FILE = "sanitizer"
"""Each process with something to report writes a file named by this prefix and its process id."""
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "",
    "HWASAN_OPTIONS": "",
    "LSAN_OPTIONS": "",
    "MSAN_OPTIONS": "",
    "TSAN_OPTIONS": "",
    # When it is combined with AddressSanitizer, GCC's runtime writes only the summary to log_path.
    "UBSAN_OPTIONS": "halt_on_error=1:print_summary=1:report_error_type=1:",
}
_SANITIZER_SUMMARY = re.compile(rb"^SUMMARY: .*\n", re.MULTILINE)


@dataclass(frozen=True)
class Mounts:
    """Translates between the worker's paths and the paths that a sandboxed command sees.

    Without a sandbox there are no mounts, and paths are unchanged.
    """

    folders: Mapping[str, str] = field(default_factory=dict)
    """Maps each of the worker's folders to the path at which commands see it."""
    renamed: tuple[str, str] | None = None
    """A folder in the sandbox, and the name that it has while a command runs."""

    def inside(self, path: str | Path) -> str:
        return _translated(str(path), self.folders)

    def outside(self, path: str) -> str:
        return _translated(path, {seen: folder for folder, seen in self.folders.items()})


class Launch(NamedTuple):
    """A command for the runner to start."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    limits: Limits
    stdout: Path
    stderr: Path
    output: Path | None = None
    """One more file that the output limit applies to."""


@dataclass(frozen=True)
class Ending:
    """How a command ended, as the runner observed it."""

    exit: int
    """The exit status, or minus the number of the signal that killed the command."""
    seconds: float = 0
    peak_memory: int = 0
    exceeded: Literal["timeout", "memory", "output_limit", "processes", "disk"] | None = None
    unstartable: str | None = None
    disk_full: bool = False


class Runner(Protocol):
    """Starts commands and enforces their limits. The workers implement it."""

    def run(self, launch: Launch, mounts: Mounts) -> Ending:
        """Run a command to its end.

        The launch's ``stdout``, ``stderr`` and ``output`` are the worker's paths. All other paths
        in it are as the command sees them.
        """


class Sandbox(Protocol):
    """What the code that explains failures needs to know about the sandbox."""

    def hides(self, path: str) -> bool:
        """Whether commands cannot see the path."""

    def withholds(self, path: str) -> bool:
        """Whether commands would see the path if the operator listed it in the settings."""


@dataclass(frozen=True)
class Tools:
    """Decides whether something that a command cannot find is the machine's fault or the change's.

    Each check returns a description of the machine's fault, or None if the machine is not to blame.
    """

    path: str
    cwd: str
    own_folders: tuple[str, ...]
    """The task's trees and scratch folder, whose content comes from the change."""
    sandbox: Sandbox | None = None
    mounts: Mounts = field(default_factory=Mounts)

    def missing_program(self, name: str) -> str | None:
        """Check a program that could not be found, and the interpreter if it is a script."""
        script = self._find(name)
        if script and not self._hidden(script) and (interpreter := _interpreter(script)):
            name, script = interpreter, self._find(interpreter)
        if script and self._hidden(script) and os.access(script, os.X_OK):
            return f"the sandbox hides {os.path.realpath(script)}; {_SANDBOX_HINT}"
        if self._belongs_to_machine(name) and shutil.which(name, path=self.path) is None:
            return f"{name} is not installed on the worker"
        return None

    def missing_library(self, program: str, library: str) -> str | None:
        if self.sandbox and self._belongs_to_machine(program):
            return f"{program} does not find {library} in the sandbox; {_SANDBOX_HINT}"
        return None

    def missing_file(self, log: str) -> str | None:
        """Check the files that the log reports as missing: the sandbox may have hidden one."""
        if self.sandbox is None:
            return None
        for path in filter(self.sandbox.withholds, _missing_paths(log)):
            if path.startswith("/dev/"):
                return f"the sandbox hides {path}; add it to STACKQUAL_SANDBOX_DEVICES"
            return f"the sandbox hides {path}; {_SANDBOX_HINT}"
        return None

    def missing_network(self, log: str) -> str | None:
        if self.sandbox and _OFFLINE.search(log):
            return "the sandbox has no network; set network = true on the build or gate"
        return None

    def _find(self, name: str) -> str | None:
        name = self.mounts.outside(name)
        path = os.path.join(self.cwd, name) if "/" in name else shutil.which(name, path=self.path)
        return path if path and os.path.isfile(path) else None

    def _hidden(self, path: str) -> bool:
        return self.sandbox is not None and self.sandbox.hides(path)

    def _belongs_to_machine(self, name: str) -> bool:
        return not name.startswith(self.own_folders) if name[0] == "/" else "/" not in name


@dataclass(frozen=True)
class Run:
    """One finished run of one command."""

    ending: Ending
    limits: Limits
    log: Path
    stdout: Path
    """Where standard output went: the log, unless it was captured as the command's output."""
    swept: Sequence[str] = ()
    """The links and pipes that the command left in the scratch folder, which were removed."""

    @cached_property
    def cause(self) -> Cause | None:
        return cause_in_file(self.log)

    def find(self, pattern: str) -> str | None:
        """The rest of the line from the pattern's first match in the log or standard output."""
        for path in dict.fromkeys((self.log, self.stdout)):
            if (found := search_file(path, pattern)) is not None:
                return found.decode(errors="replace")
        return None

    def matches(self, match: Match | None) -> bool:
        if match is None or (match.exit and self.ending.exit not in match.exit):
            return False
        return match.output is None or self.find(match.output) is not None

    def sanitizer_report(self) -> str | None:
        found = search_file(self.log, _SANITIZER_REPORT) if self.limits.sanitizers else None
        return None if found is None else found.decode(errors="replace")

    def status(self, fail_on: str | None, refused: Match | None) -> tuple[Status, str]:
        """The run's status and message. If several statuses apply, the most harmful one wins."""
        ending, limits = self.ending, self.limits
        if ending.unstartable:
            return Status.FAILED, ending.unstartable
        if ending.exceeded == "timeout":
            return Status.TIMEOUT, f"still running after {limits.timeout:g} s"
        if ending.exceeded == "memory" and limits.memory:
            return Status.CRASHED, f"used more than {limits.memory.human_readable()} of memory"
        if ending.exceeded == "processes":
            most = f"{limits.processes:,} processes and threads"
            return Status.FAILED, f"had more than {most} at once; set `processes` to allow more"
        if ending.exceeded == "disk":
            most = limits.disk.human_readable()
            return Status.FAILED, f"wrote more than {most} of files; set `disk` to allow more"
        if ending.exceeded:
            return Status.FAILED, f"wrote more than {limits.output_limit.human_readable()}"
        if report := self.sanitizer_report():
            return Status.CRASHED, report
        if ending.exit < 0 or ending.exit in _CRASHES:
            name = signal.strsignal(_CRASHES.get(ending.exit, -ending.exit))
            return Status.CRASHED, self._explained(name or "killed")
        if fail_on and (line := self.find(fail_on)) is not None:
            return Status.FAILED, line
        if self.matches(refused):
            return Status.REFUSED, self.cause.text if self.cause else "refused"
        if ending.exit:
            return Status.FAILED, self._explained(f"exit {ending.exit}")
        return Status.OK, ""

    def machine_fault(
        self, command: Command, tools: Tools, *, wrote_output: bool = True
    ) -> str | None:
        """Describe the machine's fault if one spoilt this run, and otherwise return None.

        ``wrote_output`` is false if the command exited 0 without writing its output.
        """
        if self.matches(self.limits.infrastructure):
            return self._explained("the policy's infrastructure rule matched")
        failed = self.ending.exit or not wrote_output
        if not failed and not isinstance(command, str):
            return None
        text = read_ends(self.log, 1 << 17).decode(errors="replace").rstrip()
        if failed and ("No space left on device" in text or "Disk quota exceeded" in text):
            return "the disk is full"
        ended_by_127 = self.ending.exit == 127 or (
            self.ending.exit and re.search(r"(Error |code=)127", text)
        )
        for found in _NOT_FOUND.finditer(text):
            name = found["shell"] or found["exec"]
            # The exit status need not be 127. A pipeline hides the status of all but its last
            # program. A script can hide it too, but then this message ends the log.
            to_blame = (
                ended_by_127 or name in programs(command) or (failed and found.end() == len(text))
            )
            if to_blame and (fault := tools.missing_program(name)):
                return fault
        no_library = _NO_LIBRARY.search(text) if ended_by_127 else None
        if no_library and (fault := tools.missing_library(*no_library.groups())):
            return fault
        return self._sandbox_fault(text, tools) if failed and tools.sandbox else None

    def _sandbox_fault(self, text: str, tools: Tools) -> str | None:
        """Check whether the sandbox caused the failure.

        Such a failure would hit both sides alike, and be mistaken for an item that is still
        failing.
        """
        if fault := tools.missing_file(text):
            return fault
        return None if self.limits.network else tools.missing_network(self._why_it_failed(text))

    def _why_it_failed(self, text: str) -> str:
        """The part of the log that explains the failure.

        It leaves out earlier warnings, such as a failed check for updates, and the failure of one
        test among many.
        """
        last = text[text.rfind("\n") + 1 :]
        if self.cause is None or self.cause.of_test:
            return last
        if _FETCHING.search(self.cause.text):  # pip mentions the network only in its warnings.
            return text
        return "\n".join([self.cause.text, first_error(text.encode()), last])

    def _explained(self, what: str) -> str:
        return f"{self.cause.text} ({what})" if self.cause else what


def sanitizer_env(env: Mapping[str, str], folder: str) -> dict[str, str]:
    """The variables that make sanitizers write their reports into ``folder``.

    The policy's own options come last, so they take precedence.
    """
    quote = "'" if '"' in folder else '"'
    log_path = f"log_path={quote}{folder}/{_SANITIZER_FILE}{quote}"
    return {
        name: f"{ours}{log_path}:{env.get(name, '')}".rstrip(":")
        for name, ours in _SANITIZER_OPTIONS.items()
    }


def collect_sanitizer_reports(folder: Path, log: Path) -> None:
    """Move the sanitizers' reports from ``folder`` into the command's log."""
    for name in sorted(os.listdir(folder)):
        if name.startswith(f"{_SANITIZER_FILE}.") and regular_size(folder / name) is not None:
            report = read_ends(folder / name, 1 << 16)
            # The summary goes first: the first match becomes the run's message, and only the
            # summary names the source line.
            with log.open("ab") as file:
                file.writelines(
                    [
                        b"\n",
                        *_SANITIZER_SUMMARY.findall(report),
                        _SANITIZER_SUMMARY.sub(b"", report),
                    ]
                )
            (folder / name).unlink()


def _translated(path: str, folders: Mapping[str, str]) -> str:
    for old, new in folders.items():
        if path == old or path.startswith(f"{old}/"):
            return new + path[len(old) :]
    return path


def _missing_paths(log: str) -> Iterator[str]:
    """Yield anything that may be an absolute path in the log's last "not found" lines."""
    lines = dict.fromkeys(
        line[:_LONGEST_LINE] for line in reversed(log.splitlines()) if "/" in line
    )
    for line in islice(filter(_MISSING.search, lines), _MOST_LINES):
        for found in _PATH.findall(line)[:_MOST_PATHS]:
            words = found.split(" ")[:_MOST_PATHS]  # A space may end the path, or be part of it.
            yield from (" ".join(words[:n]).rstrip(".") for n in range(len(words), 0, -1))


def _interpreter(script: str) -> str | None:
    # Open without blocking: another item that runs in the tree could put a pipe at this path.
    with open(
        script, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)
    ) as file:
        shebang = _SHEBANG.match(file.read(256) or b"")
    return shebang[1].decode() if shebang else None
