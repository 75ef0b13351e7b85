#!/usr/bin/env python3
"""Write each test's CHECK lines from what its RUN line prints: update_checks.py FILE..."""

import re
import subprocess
import sys
from pathlib import Path

COMPILE = Path(__file__).resolve().parents[1] / "bin" / "compile"


def checks(assembly):
    """A label for each function, then its instructions."""
    for name, body in re.findall(r"^(\w+):(.*?)^\.Lfunc_end", assembly, re.M | re.S):
        yield f"; CHECK-LABEL: {name}:"
        for number, line in enumerate(re.findall(r"^\t([a-z][^;\n]*)", body, re.M)):
            yield f"; CHECK{'-NEXT' if number else ''}: {line.strip()}"


for test in map(Path, sys.argv[1:]):
    source = re.sub(r"^; CHECK.*\n", "", test.read_text(), flags=re.M).rstrip()
    cpu = re.search(r"RUN: %compile (\w+)", source)[1]
    assembly = subprocess.check_output([COMPILE, cpu], input=source, text=True)
    test.write_text("\n".join([source, "", *checks(assembly), ""]))
