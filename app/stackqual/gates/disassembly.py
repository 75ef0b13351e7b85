"""Runs a disassembler over many files at once, without letting one file speak for another."""

import secrets
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stackqual.domain.commands import Command
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.observations import Observation, Status
from stackqual.gates.bench import Bench
from stackqual.gates.checks.code import blocks, is_binary, is_elf
from stackqual.gates.checks.code_listing import Listing, split

DEFAULT: Command = ("llvm-objdump", "-d")
LISTING_LIMIT = 8 << 20


def disassemble(command: Command, files: Sequence[Path], bench: Bench) -> list[Listing | str]:
    """Each file's listing, or why there is none."""
    targets: dict[bytes, list[Path]] = defaultdict(list)
    for file in files:
        targets[_target(file)].append(file)
    parts: dict[Path, Listing | str] = {}
    for alike in targets.values():
        parts.update(zip(alike, _together(command, alike, bench), strict=True))
    return [parts[file] for file in files]


def with_listing(run: Observation, listing: Listing | str, bench: Bench) -> Observation:
    """A run whose output is kept keeps its listing too, less the header that names its copy."""
    if not run.blobs or isinstance(listing, str):
        return run
    assert listing.end is not None
    if listing.end - listing.start > LISTING_LIMIT:
        return run
    text = b"".join(blocks(listing.path, listing.start, listing.end)).partition(b"\n")[2]
    return replace(run, blobs={**run.blobs, "listing": bench.blobs.put(text.strip(b"\n") + b"\n")})


def _target(file: Path) -> bytes:
    """llvm-objdump decodes all of its files for the first one's processor, and says nothing."""
    with file.open("rb") as opened:
        header = opened.read(64)
    if not is_elf(file):
        return header[:8] if is_binary(file) else b""
    flags = 48 if header[4:5] == b"\2" else 36
    return header[:9] + header[18:20] + header[flags : flags + 4]


def _together(command: Command, files: Sequence[Path], bench: Bench) -> list[Listing | str]:
    token = secrets.token_hex(12)
    copies = [bench.place(token, f"{token}-{n}{file.suffix}") for n, file in enumerate(files)]
    for copy, file in zip(copies, files, strict=True):
        shutil.copyfile(file, copy)
        if is_elf(copy):
            from stackqual.gates.checks.elf import flatten_names  # slow to import

            flatten_names(copy)
    listing = bench.place(token, "listing")
    # Away from the tree, where a relative path would find the pull's own script.
    trees = {**bench.trees, "tree": str(listing.parent)}
    away = replace(bench, trees=trees, changed=tuple(map(str, copies)))
    run = away.run(_with_files(command), capture=listing)
    for copy in copies:
        copy.unlink(missing_ok=True)
    status, message = run.status(None, None)
    if run.ending.unstartable or run.ending.exit in (126, 127):
        raise MachineFaultError(bench.readable(f"the disassembler cannot be run: {message}"))

    parts = split(listing, token) if status is Status.OK else {}
    # A pipeline hides a crash, so a missing file casts doubt on the one before it too.
    if all(number in parts for number in range(len(files))):
        return [parts[number] for number in range(len(files))]
    listing.unlink(missing_ok=True)
    if len(files) == 1:
        message = message.replace(str(copies[0]), "{output}").replace(token, "")
        return [f"the disassembler failed: {message}" if message else "the disassembler is silent"]
    # Halving would wait out the time limit once for each half that holds the culprit.
    size = 1 if status is Status.TIMEOUT else (len(files) + 1) // 2
    groups = (files[at : at + size] for at in range(0, len(files), size))
    return [part for group in groups for part in _together(command, group, bench)]


def _with_files(command: Command) -> Command:
    if not isinstance(command, str):
        return (*command, "{changed}")
    return command if "$@" in command else f'{command.rstrip()} "$@"'
