"""Disassembles many files with one command, so that no file can affect another's listing."""

import secrets
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stackqual.core.commands import Command
from stackqual.core.errors import MachineFaultError
from stackqual.core.observations import Status
from stackqual.gates.formats.assembly import ObjdumpListing, is_binary, is_elf, split_listing
from stackqual.gates.task import TaskContext

DEFAULT_DISASSEMBLER: Command = ("llvm-objdump", "-d")


def disassemble(
    command: Command, files: Sequence[Path], context: TaskContext
) -> list[ObjdumpListing | str]:
    """Return each file's listing, or a string that says why it has none."""
    targets: dict[bytes, list[Path]] = defaultdict(list)
    for file in files:
        targets[_target(file)].append(file)
    parts: dict[Path, ObjdumpListing | str] = {}
    for alike in targets.values():
        parts.update(zip(alike, _disassemble_batch(command, alike, context), strict=True))
    return [parts[file] for file in files]


def _target(file: Path) -> bytes:
    """The header bytes that identify a file's processor.

    Only files with the same target share a batch, because llvm-objdump silently decodes all its
    files for the first file's processor.
    """
    with file.open("rb") as opened:
        header = opened.read(64)
    if not is_elf(file):
        return header[:8] if is_binary(file) else b""
    flags = 48 if header[4:5] == b"\2" else 36
    return header[:9] + header[18:20] + header[flags : flags + 4]


def _disassemble_batch(
    command: Command, files: Sequence[Path], context: TaskContext
) -> list[ObjdumpListing | str]:
    """Run the disassembler once for all the files, and split the batch if that fails."""
    token = secrets.token_hex(12)
    copies = [context.place(token, f"{token}-{n}{file.suffix}") for n, file in enumerate(files)]
    for copy, file in zip(copies, files, strict=True):
        shutil.copyfile(file, copy)
        if is_elf(copy):
            # pyelftools is slow to import.
            from stackqual.gates.formats.elf.comparison import flatten_names

            flatten_names(copy)
    listing = context.place(token, "listing")
    # Run outside the tree, where a relative path could find a script that the pull controls.
    trees = {**context.trees, "tree": str(listing.parent)}
    outside_tree = replace(context, trees=trees, changed=tuple(map(str, copies)))
    run = outside_tree.run(_with_files(command), capture=listing)
    for copy in copies:
        copy.unlink(missing_ok=True)
    status, message = run.status(None, None)
    if run.ending.unstartable or run.ending.exit in (126, 127):
        raise MachineFaultError(context.readable(f"the disassembler cannot be run: {message}"))

    parts = split_listing(listing, token) if status is Status.OK else {}
    # A pipeline hides a crash, so if one file is missing, the one before it may be incomplete.
    if all(number in parts for number in range(len(files))):
        return [parts[number] for number in range(len(files))]
    listing.unlink(missing_ok=True)
    if len(files) == 1:
        message = message.replace(str(copies[0]), "{output}").replace(token, "")
        return [f"the disassembler failed: {message}" if message else "the disassembler is silent"]
    # After a timeout, try each file alone. Halving would wait for the time limit again in every
    # half that contains the slow file.
    size = 1 if status is Status.TIMEOUT else (len(files) + 1) // 2
    groups = (files[at : at + size] for at in range(0, len(files), size))
    return [part for group in groups for part in _disassemble_batch(command, group, context)]


def _with_files(command: Command) -> Command:
    if not isinstance(command, str):
        return (*command, "{changed}")
    return command if "$@" in command else f'{command.rstrip()} "$@"'
