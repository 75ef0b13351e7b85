"""usage: emulate [--via REWRITER] BANK INPUT OUTPUT

Runs the kernels of INPUT on a model of gfx1250, with their banked operands in BANK (0 to 3), and
writes what they store to OUTPUT as raw float32. With --via, REWRITER rewrites the object first;
if it refuses, the exit status is 3.
"""

import os
import sys
from contextlib import suppress

from model import ModelError
from model.launch import move_to_bank, run

FAILED, USAGE, REFUSED = 1, 2, 3


def main(arguments: list[str]) -> int:
    rewriter = None
    if len(arguments) == 5 and arguments[0] == "--via":
        _, rewriter, *arguments = arguments
    if len(arguments) != 3 or arguments[0] not in ("0", "1", "2", "3"):
        print(__doc__, file=sys.stderr)
        return USAGE
    bank, source, output = arguments
    try:
        data = move_to_bank(read(source), int(bank))
        if rewriter:
            status, data = rewrite(rewriter, data, output)
            if status:
                print(f"the rewriter exited with {status}", file=sys.stderr)
                return REFUSED if status == REFUSED else FAILED
        result = run(data)
        _write(output, result)
    except (ModelError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED
    print(f"modelled, not run on hardware: {len(result) // 4} values, bank {bank}")
    return 0


def rewrite(rewriter: str, data: bytes, beside: str) -> tuple[int, bytes]:
    # Importing subprocess and tempfile would take longer than running the kernel.
    before, after = f"{beside}.before.hsaco", f"{beside}.after.hsaco"
    try:
        _write(before, data)
        child = os.posix_spawn(rewriter, [rewriter, before, after], os.environ)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status, b"" if status else read(after)
    finally:
        for path in (before, after):
            with suppress(FileNotFoundError):
                os.unlink(path)


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)
