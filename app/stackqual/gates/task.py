"""The context in which a gate carries out one task on a worker."""

import os
import re
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import ClassVar

from stackqual.core.commands import Command, expand, placeholders
from stackqual.core.corpora import File, Item
from stackqual.core.errors import MachineFaultError
from stackqual.core.observations import Blobs, Observation, Status
from stackqual.core.packing import pack
from stackqual.core.policy_fields import Limits, Match
from stackqual.core.sources import Sources
from stackqual.gates.files import (
    copy_with_digest,
    make_folder,
    portable_chunks,
    portable_digest,
    read_ends,
    regular_size,
    sweep,
)
from stackqual.gates.formats.assembly import is_binary
from stackqual.gates.formats.text import MaskedText
from stackqual.gates.runs import (
    Ending,
    Launch,
    Mounts,
    Run,
    Runner,
    Sandbox,
    Tools,
    collect_sanitizer_reports,
    sanitizer_env,
)

LOG_LIMIT = 4 << 20
INPUT = "input"
_LARGEST_STORED_OUTPUT = 512 << 20
_CHANGES_FOLDER = re.compile(r"\b(?:cd|pushd|chdir)\b|-C\b")
"""Matches a command that may change its working folder, which would break a relative path."""
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x1f\x7f-\x9f]")


@dataclass
class OutputBudget:
    """How many compressed bytes of outputs a job may store. Its threads share one budget."""

    allowance: Callable[[], float] = lambda: inf
    spent: int = 0


@dataclass
class TaskContext:
    """What ``GateKind.execute`` works with: a scratch folder, a runner and the blob store."""

    _disk_last_full: ClassVar[float] = 0
    """When any run in this process last found the disk full."""

    runner: Runner
    blobs: Blobs
    limits: Limits
    env: Mapping[str, str]
    folder: Path
    trees: Mapping[str, str]
    """The checked-out folders, by name.

    ``tree`` is the side under test, and the working directory. There may also be ``base``, which is
    the policy's ``{base}``, and ``rival``, which is the other side of a benchmark.

    Like ``folder``, these are the worker's paths. ``mounts.inside`` gives the paths that commands
    see.
    """
    sources: Callable[[], Sources]
    cell: Mapping[str, str] = field(default_factory=dict)
    changed: tuple[str, ...] = ()
    runs: list[tuple[list[str], Run]] = field(default_factory=list)
    """The arguments and the result of each command that has run for this task."""
    rival: "TaskContext | None" = None
    """The other side's context, if both sides run in one task. It has its own runner and folder."""
    sandbox: Sandbox | None = None
    mounts: Mounts = field(default_factory=Mounts)
    budget: OutputBudget = field(default_factory=OutputBudget)
    masks: tuple[str, ...] = ()
    """The regexes whose matches are masked in a text output before it is compared."""
    measure: Callable[[Path, Path], Mapping[str, object]] | None = None
    """Given the log and the output of ``produce``, returns further details of its observation."""
    raise_if_cancelled: Callable[[], None] = lambda: None
    """Long work that runs no command calls this now and then."""
    links: Mapping[str, str] = field(default_factory=dict)
    """The symbolic links among the item's neighbours, by their paths in the input folder."""
    epilogue: str = ""
    """What a check has to add to the end of the task's log."""
    _staged: Item | None = None
    _named_paths: Mapping[str, str] = field(default_factory=dict)
    """The paths that are replaced by their names when the latest output is compared."""

    def on_rival(self) -> "TaskContext":
        """The other side's context, set up so that its runs go into this task's log."""
        assert self.rival is not None
        return replace(self.rival, runs=self.runs)

    def place(self, step: str, name: str) -> Path:
        """A path for one step's file. Each step gets a folder of its own."""
        make_folder(f"{self.folder}/{step}")
        return self.folder.joinpath(step, name)

    def input_place(self, item: Item) -> Path:
        """The path of the item's copy: its own relative path, under the input folder."""
        folder = str(self.folder)
        *above, name = INPUT, *item.place.split("/")
        for step in above:
            make_folder(folder := f"{folder}/{step}")
        return Path(folder, name)

    def stage(self, item: Item) -> Path:
        """Make a fresh private copy of the item, since a tool may overwrite its input."""
        copy = self.input_place(item)
        if os.access(copy, os.F_OK, follow_symlinks=False):
            copy.unlink()
        self.copy(item, copy, like=item.place if item.around else None)
        self._staged = item
        return copy

    def copy(self, file: File, to: Path, *, like: str | None) -> None:
        """Copy a corpus file, and check its digest.

        ``like`` is the same file's path in the tree, and the copy gets that file's timestamps. GCC
        needs them to see that both paths lead to the same `#pragma once` header.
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
        """Run a command, and raise ``MachineFaultError`` if the machine made it fail.

        ``files`` gives the values of further placeholders. With ``capture``, standard output goes
        to that file instead of the log.
        """
        inside = self.mounts.inside
        named: dict[str, str | Path] = {**self.trees, **files}
        paths = {name: inside(path) for name, path in named.items()}
        cwd, item = paths["tree"], self._staged
        if (
            item
            and item.names_itself
            and INPUT in files
            and not _CHANGES_FOLDER.search(str(command))
        ):
            # A compiler may recognise a file that includes itself only by how its path is spelt.
            cwd, paths[INPUT] = inside(self.folder / INPUT), item.place
        argv = expand(command, {**self.cell, **paths}, list(map(inside, self.changed)))
        log = self.folder / f"{len(self.runs)}.log"
        env, stdout, output = self.env, capture or log, files.get("output")
        if self.limits.sanitizers:
            env = {**env, **sanitizer_env(env, inside(self.folder))}
        launch = Launch(argv, cwd, env, self.limits, stdout, log, output)
        began = time.monotonic()
        ending = self.runner.run(launch, self.mounts)
        swept = sweep(self.folder)
        if self.limits.sanitizers:
            collect_sanitizer_reports(self.folder, log)
        run = Run(ending, self.limits, log, stdout, swept)
        self.runs.append((argv, run))
        # A tool that cannot write may also be unable to log why it failed.
        if ending.disk_full:
            TaskContext._disk_last_full = time.monotonic()
        # Another run may have filled the disk, and been cleaned up before this run checked.
        if TaskContext._disk_last_full >= began:
            raise MachineFaultError("the disk is full")
        if ending.unstartable and (fault := self.tools.missing_program(argv[0])):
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
        """Run a command that must produce an output, and observe its status and that output.

        If the command has no ``{output}``, its standard output is the output. An empty output is a
        failure, unless ``empty_from_empty`` is set and the input is empty too.
        """
        prints = "output" not in placeholders(command)
        run = self.run(command, capture=output if prints else None, output=output, **files)
        status, message = run.status(fail_on, refused)
        if status is not Status.OK:
            return Observation(status, message)
        size = regular_size(output)
        if size:
            seen = self._observe_output(output, files.get(INPUT))
            if self.measure:
                seen = replace(seen, detail={**seen.detail, **self.measure(run.log, output)})
            return seen
        if size == 0 and empty_from_empty and regular_size(files["input"]) == 0:
            return Observation(Status.OK)
        if fault := run.machine_fault(command, self.tools, wrote_output=False):
            raise MachineFaultError(self.readable(fault))
        strange = size is None and (str(output) in run.swept or output.exists())
        what = "no plain file" if strange else "no output"
        return Observation(Status.FAILED, f"exited 0 but wrote {what}")

    def _observe_output(self, output: Path, source: Path | None) -> Observation:
        """Digest an output. The detail ``ignore`` records if masking did too much or too little."""
        # Equal items share one result, so the digest must not depend on the input's path.
        own = {INPUT: self.mounts.inside(source)} if source else {}
        self._named_paths = own | self._folders
        if not self.masks or is_binary(output):
            digest, how = portable_digest(output, self._named_paths), self.masks and "binary"
        else:
            text = self.compared_text(output)
            digest = text.digest()
            how = "all" if text.is_all_masked else "long" if text.has_long_line else ""
        return Observation(Status.OK, output=digest, detail={"ignore": how} if how else {})

    def compared_text(self, output: Path) -> MaskedText:
        """A text output of ``produce``, in the form in which it is compared."""
        return MaskedText(output, self.masks, self._named_paths)

    def store_output(self, observation: Observation, output: Path) -> Observation:
        """Store the output of ``produce`` with its observation, if the job's budget allows."""
        if not observation.output or self.budget.spent >= self.budget.allowance():
            return observation
        if output.stat().st_size > _LARGEST_STORED_OUTPUT:
            return observation
        is_text = not is_binary(output)
        # Without a sandbox the sides run in different folders, which must not show in a diff.
        forms = {"output": pack(portable_chunks(output, self._folders if is_text else {}))}
        if self.masks and is_text:
            forms["masked"] = pack(self.compared_text(output))
        self.budget.spent += sum(map(len, forms.values()))
        return replace(observation, blobs={name: self.blobs.put(b) for name, b in forms.items()})

    def finish(self, observation: Observation, *, keep_log: bool = False) -> Observation:
        """Add the first run's cost, and the log of all runs if the task failed or ``keep_log``."""
        needs_log = self.runs and (keep_log or not observation.ok)
        first = self.runs[0][1].ending if self.runs else Ending(0)
        return replace(
            observation,
            message=self.readable(observation.message),
            log=observation.log or (self.blobs.put(self._transcript()) if needs_log else None),
            seconds=round(first.seconds, 3),
            peak_memory=first.peak_memory,
        )

    @property
    def _own_folders(self) -> dict[str, str]:
        return {"scratch": str(self.folder), **self.trees}

    @property
    def _folders(self) -> dict[str, str]:
        """The task's own folders, as commands see them."""
        return {name: self.mounts.inside(path) for name, path in self._own_folders.items()}

    @property
    def tools(self) -> Tools:
        own = tuple(self._folders.values())
        return Tools(self.env["PATH"], self.trees["tree"], own, self.sandbox, self.mounts)

    def _transcript(self) -> bytes:
        parts = []
        for argv, run in self.runs:
            parts += [os.fsencode(f"$ {shlex.join(argv)}\n"), read_ends(run.log, LOG_LIMIT)]
            if run.stdout != run.log and regular_size(run.stdout):
                parts += [b"[standard output]\n", read_ends(run.stdout, 1 << 14)]
            parts.append(f"[exit {run.ending.exit}]\n".encode())
        return b"".join([*parts, self.epilogue.encode()])

    def readable(self, message: str) -> str:
        """Make a message one printable line that does not depend on where the task ran."""
        if not message:
            return message
        for name, folder in [*self._own_folders.items(), *self._folders.items()]:
            message = message.replace(folder, f"{{{name}}}")
        message = message.replace(f"{{scratch}}/{INPUT}/", "")
        return _UNPRINTABLE.sub("", message).encode(errors="replace").decode()
