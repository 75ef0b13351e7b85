"""Where one task is carried out: a scratch folder, a runner and the blobs."""

import os
import re
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import ClassVar

from stackqual.domain.blobs import Blobs
from stackqual.domain.commands import Command, expand, placeholders
from stackqual.domain.corpora import File, Item
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.fields import Limits, Match
from stackqual.domain.observations import Observation, Status
from stackqual.domain.sources import Sources
from stackqual.gates import links, sanitizers
from stackqual.gates.files import copy_with_digest, ends, portable_digest, regular_size
from stackqual.gates.mounts import Mounts
from stackqual.gates.runs import Ending, Launch, Run, Runner
from stackqual.gates.tools import Sandbox, Tools

LOG_LIMIT = 4 << 20
INPUT = "input"
_MOVES = re.compile(r"\b(?:cd|pushd|chdir)\b|-C\b")
"""A command that may change its folder, where a relative path would lead nowhere."""
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x1f\x7f-\x9f]")


class Keep(IntEnum):
    """Why a run's output is kept for a reviewer, as the most bytes that it may have."""

    NOTHING = 0
    SAMPLE = 256 << 10
    RERUN = 4 << 20


@dataclass
class Bench:
    _last_full: ClassVar[float] = 0
    """When a run of this process last found the disk full."""

    runner: Runner
    blobs: Blobs
    limits: Limits
    env: Mapping[str, str]
    folder: Path
    trees: Mapping[str, str]
    """``tree``, which is also the working directory, and perhaps ``base`` and ``rival``.

    These are the worker's paths, as is ``folder``. Commands know them by ``mounts.inside``.
    """
    sources: Callable[[], Sources]
    cell: Mapping[str, str] = field(default_factory=dict)
    changed: tuple[str, ...] = ()
    runs: list[tuple[list[str], Run]] = field(default_factory=list)
    """Each argument vector that was run here, with how it went."""
    rival: "Bench | None" = None
    """The other side's, with a runner and a folder of its own."""
    sandbox: Sandbox | None = None
    mounts: Mounts = field(default_factory=Mounts)
    keep: Keep = Keep.NOTHING
    links: Mapping[str, str] = field(default_factory=dict)
    """The symbolic links among the item's neighbours, by their paths in the input folder."""
    _staged: Item | None = None

    def on_rival(self) -> "Bench":
        """The other side's bench. Its runs go into the same log."""
        assert self.rival is not None
        return replace(self.rival, runs=self.runs)

    def place(self, step: str, name: str) -> Path:
        """A path for one step's file, in a folder of its own."""
        links.make_folder(f"{self.folder}/{step}")
        return self.folder.joinpath(step, name)

    def input_place(self, item: Item) -> Path:
        """The item's own path below the input folder."""
        folder = str(self.folder)
        *above, name = INPUT, *item.place.split("/")
        for step in above:
            links.make_folder(folder := f"{folder}/{step}")
        return Path(folder, name)

    def stage(self, item: Item) -> Path:
        """A private copy of the item, since a tool may write over its input."""
        copy = self.input_place(item)
        if os.access(copy, os.F_OK, follow_symlinks=False):
            copy.unlink()
        self.copy(item, copy, like=item.place if item.around else None)
        self._staged = item
        return copy

    def copy(self, file: File, to: Path, *, like: str | None) -> None:
        """``like`` is the same file's path in the tree, whose time the copy takes.

        By that time, GCC knows a `#pragma once` header that it reaches in both places for one.
        """
        if copy_with_digest(file.file or self.blobs.path(file.sha256), to) != file.sha256:
            raise MachineFaultError(f"{file.path} changed while the corpus was being run")
        if file.executable:
            to.chmod(0o755)
        if like:
            with suppress(OSError):
                status = os.lstat(f"{self.trees['tree']}/{like}")
                os.utime(to, ns=(status.st_atime_ns, status.st_mtime_ns))

    def run(self, command: Command, *, capture: Path | None = None, **files: Path) -> Run:
        """Run a command; ``capture`` takes its standard output apart from its log."""
        inside = self.mounts.inside
        named: dict[str, str | Path] = {**self.trees, **files}
        paths = {name: inside(path) for name, path in named.items()}
        cwd, item = paths["tree"], self._staged
        if item and item.names_itself and INPUT in files and not _MOVES.search(str(command)):
            # A compiler may tell by the spelling alone that a file includes itself.
            cwd, paths[INPUT] = inside(self.folder / INPUT), item.place
        argv = expand(command, {**self.cell, **paths}, list(map(inside, self.changed)))
        log = self.folder / f"{len(self.runs)}.log"
        env, stdout, output = self.env, capture or log, files.get("output")
        if self.limits.sanitizers:
            env = {**env, **sanitizers.options(env, inside(self.folder))}
        launch = Launch(argv, cwd, env, self.limits, stdout, log, output)
        began = time.monotonic()
        ending = self.runner.run(launch, self.mounts)
        swept = links.sweep(self.folder)
        if self.limits.sanitizers:
            sanitizers.collect(self.folder, log)
        run = Run(ending, self.limits, log, stdout, swept)
        self.runs.append((argv, run))
        # A tool that cannot write may not be able to say so either.
        if ending.disk_full:
            Bench._last_full = time.monotonic()
        # Another run may have filled it, and been cleared away before this one looked.
        if Bench._last_full >= began:
            raise MachineFaultError("the disk is full")
        if ending.unstartable and (fault := self.tools.lack(argv[0])):
            raise MachineFaultError(fault)
        if fault := run.machine_fault(command, self.tools):
            raise MachineFaultError(self.readable(fault))
        return run

    def produce(
        self,
        command: Command,
        output: Path,
        fail_on: str | None,
        refused: Match | None,
        *,
        empty_from_empty: bool = False,
        **files: Path,
    ) -> Observation:
        """Run a command that writes ``{output}``, or else prints its output."""
        prints = "output" not in placeholders(command)
        run = self.run(command, capture=output if prints else None, output=output, **files)
        status, message = run.status(fail_on, refused)
        if status is not Status.OK:
            return Observation(status, message)
        size = regular_size(output)
        if size:
            # Equal items share a result, whichever of their paths it was run at.
            own = {INPUT: self.mounts.inside(files[INPUT])} if INPUT in files else {}
            return Observation(Status.OK, output=portable_digest(output, own | self._folders))
        if size == 0 and empty_from_empty and regular_size(files["input"]) == 0:
            return Observation(Status.OK)
        if fault := run.machine_fault(command, self.tools, delivered=False):
            raise MachineFaultError(self.readable(fault))
        strange = size is None and (str(output) in run.swept or output.exists())
        what = "no plain file" if strange else "no output"
        return Observation(Status.FAILED, f"exited 0 but wrote {what}")

    def kept(self, observation: Observation, output: Path) -> Observation:
        """With its output, if a reviewer may want to compare that with the other side's."""
        if not self.keep or not 0 < (regular_size(output) or 0) <= self.keep:
            return observation
        content = output.read_bytes()
        # With no sandbox the sides run in different folders, which is no difference between them.
        for name, folder in self._folders.items() if b"\0" not in content else ():
            content = content.replace(os.fsencode(folder), f"{{{name}}}".encode())
        return replace(observation, blobs={"output": self.blobs.put(content)})

    def finish(self, observation: Observation, *, keep_log: bool = False) -> Observation:
        """Add the cost of the first run, and the log of them all if anyone will want it."""
        first = self.runs[0][1].ending if self.runs else Ending(0)
        return replace(
            observation,
            message=self.readable(observation.message),
            log=observation.log or self._kept_log(keep_log or not observation.ok),
            seconds=round(first.seconds, 3),
            peak_memory=first.peak_memory,
        )

    @property
    def _own_folders(self) -> dict[str, str]:
        return {"scratch": str(self.folder), **self.trees}

    @property
    def _folders(self) -> dict[str, str]:
        """As commands see them."""
        return {name: self.mounts.inside(path) for name, path in self._own_folders.items()}

    @property
    def tools(self) -> Tools:
        own = tuple(self._folders.values())
        return Tools(self.env["PATH"], self.trees["tree"], own, self.sandbox, self.mounts)

    def _kept_log(self, wanted: bool) -> str | None:
        return self.blobs.put(self._transcript()) if wanted and self.runs else None

    def _transcript(self) -> bytes:
        parts = []
        for argv, run in self.runs:
            parts += [os.fsencode(f"$ {shlex.join(argv)}\n"), ends(run.log, LOG_LIMIT)]
            if run.stdout != run.log and regular_size(run.stdout):
                parts += [b"[standard output]\n", ends(run.stdout, 1 << 14)]
            parts.append(f"[exit {run.ending.exit}]\n".encode())
        return b"".join(parts)

    def readable(self, message: str) -> str:
        """One printable line that is the same wherever the run took place."""
        if not message:
            return message
        for name, folder in [*self._own_folders.items(), *self._folders.items()]:
            message = message.replace(folder, f"{{{name}}}")
        message = message.replace(f"{{scratch}}/{INPUT}/", "")
        return _UNPRINTABLE.sub("", message).encode(errors="replace").decode()
