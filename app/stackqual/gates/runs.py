"""One run of one command, and what its ending means."""

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from stackqual.domain.commands import Command, programs
from stackqual.domain.fields import Limits, Match
from stackqual.domain.observations import Status
from stackqual.gates import sanitizers
from stackqual.gates.causes import Cause, cause_in_file, first_error
from stackqual.gates.files import ends, search
from stackqual.gates.mounts import Mounts
from stackqual.gates.tools import Tools

# A shell reports its child's death as 128 plus the signal.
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


@dataclass(frozen=True)
class Ending:
    """What the runner saw."""

    exit: int
    """Negative for a signal."""
    seconds: float = 0
    peak_memory: int = 0
    exceeded: Literal["timeout", "memory", "output_limit", "processes", "disk"] | None = None
    unstartable: str | None = None
    disk_full: bool = False


class Launch(NamedTuple):
    """What the runner is asked to start."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    limits: Limits
    stdout: Path
    stderr: Path
    output: Path | None = None
    """A further file that is held to the output limit."""


class Runner(Protocol):
    def run(self, launch: Launch, mounts: Mounts) -> Ending:
        """The launch's files are the worker's paths. All else is as the command sees it."""


@dataclass(frozen=True)
class Run:
    ending: Ending
    limits: Limits
    log: Path
    stdout: Path
    """The same file as the log, unless standard output is the command's output."""
    swept: Sequence[str] = ()
    """The links and pipes that it left on the bench, which are gone."""

    @cached_property
    def cause(self) -> Cause | None:
        return cause_in_file(self.log)

    def find(self, pattern: str) -> str | None:
        for path in dict.fromkeys((self.log, self.stdout)):
            if (found := search(path, pattern)) is not None:
                return found.decode(errors="replace")
        return None

    def matches(self, match: Match | None) -> bool:
        if match is None or (match.exit and self.ending.exit not in match.exit):
            return False
        return match.output is None or self.find(match.output) is not None

    def sanitizer_report(self) -> str | None:
        found = search(self.log, sanitizers.REPORT) if self.limits.sanitizers else None
        return None if found is None else found.decode(errors="replace")

    def status(self, fail_on: str | None, refused: Match | None) -> tuple[Status, str]:
        """When a run fits more than one status, the more harmful wins."""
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
        self, command: Command, tools: Tools, *, delivered: bool = True
    ) -> str | None:
        """Why this run says nothing about the change, if it does not."""
        if self.matches(self.limits.infrastructure):
            return self._explained("the policy's infrastructure rule matched")
        failed = self.ending.exit or not delivered
        if not failed and not isinstance(command, str):
            return None
        text = self._text(self.log).rstrip()
        if failed and ("No space left on device" in text or "Disk quota exceeded" in text):
            return "the disk is full"
        stopped_it = self.ending.exit == 127 or (
            self.ending.exit and re.search(r"(Error |code=)127", text)
        )
        for found in _NOT_FOUND.finditer(text):
            name = found["shell"] or found["exec"]
            # A pipeline hides the status of all but its last program.
            # So does a script, but then these are its last words.
            to_blame = (
                stopped_it or name in programs(command) or (failed and found.end() == len(text))
            )
            if to_blame and (fault := tools.lack(name)):
                return fault
        unloaded = _NO_LIBRARY.search(text) if stopped_it else None
        if unloaded and (fault := tools.lack_of_library(*unloaded.groups())):
            return fault
        return self._sandbox_fault(text, tools) if failed and tools.sandbox else None

    def _sandbox_fault(self, text: str, tools: Tools) -> str | None:
        """It would strike both sides alike, and so pass for an item that is still failing."""
        if fault := tools.lack_of_file(text):
            return fault
        return None if self.limits.network else tools.lack_of_network(self._why_it_failed(text))

    def _why_it_failed(self, text: str) -> str:
        """A warning further up, as of a check for updates, is not why. Nor is one test of many."""
        last = text[text.rfind("\n") + 1 :]
        if self.cause is None or self.cause.of_test:
            return last
        if _FETCHING.search(self.cause.text):  # pip tells of the network in its warnings alone.
            return text
        return "\n".join([self.cause.text, first_error(text.encode()), last])

    def _explained(self, what: str) -> str:
        return f"{self.cause.text} ({what})" if self.cause else what

    @staticmethod
    def _text(path: Path) -> str:
        return ends(path, 1 << 17).decode(errors="replace")
