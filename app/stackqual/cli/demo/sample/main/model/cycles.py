"""usage: cycles REWRITER OUTPUT INPUT...

Rewrites each INPUT, and writes a line to OUTPUT with its name and the cycles that its kernels take.
The cycles are modelled, with made-up latencies. They say nothing about a device.
"""

import os
import sys

from model import ModelError
from model.cli import FAILED, USAGE, read, rewrite
from model.launch import STEPS
from model.loader import Program
from model.syntax import spell

# An instruction issues in one cycle. These go on after that, until the wait that is named.
LATENCIES = {
    "s_load_b128": {"s_wait_kmcnt": 40, "s_wait_xcnt": 10},
    "global_load_b128": {"s_wait_loadcnt": 300, "s_wait_xcnt": 10},
    "global_store_b128": {"s_wait_xcnt": 10},
}


def main(arguments: list[str]) -> int:
    if len(arguments) < 3:
        print(__doc__, file=sys.stderr)
        return USAGE
    rewriter, output, *sources = arguments
    try:
        with open(output, "w") as report:
            for source in sources:
                status, data = rewrite(rewriter, read(source), output)
                if status:
                    raise ModelError(f"the rewriter exited with {status} on {source}")
                program = Program(data)
                total = sum(cycles(program, entry) for entry in program.entries)
                name = os.path.basename(source).removesuffix(".hsaco")
                print(name, total, "modelled-cycles", file=report)
    except (ModelError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED
    return 0


def cycles(program: Program, address: int) -> int:
    now, done = 0, {}
    for _ in range(STEPS):
        bits = program.fetch(address)
        text, size = spell(bits)
        name = text.split()[0]
        now = max(now + 1, done.get(name, 0))
        done |= {wait: now + latency for wait, latency in LATENCIES.get(name, {}).items()}
        address += size
        if name == "s_branch":
            address += 4 * ((bits & 0x7FFF) - (bits & 0x8000))
        elif name == "s_endpgm":
            return now
        elif name in (".long", "s_code_end"):
            raise ModelError(f"{text} is not modelled")
    raise ModelError(f"the kernel did not end within {STEPS} instructions")
