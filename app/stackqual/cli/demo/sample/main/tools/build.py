"""Imports every module, so that a missing one breaks the build, and packs the programs in bin/."""

import importlib
import marshal
import os
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = {
    "model": {"emulate": "cli", "cycles": "cycles", "disassemble": "disassemble"},
    "hotswap": {"rewrite": "cli"},
}
# A program carries its modules and imports them itself. A zipapp would need runpy, which takes
# longer to import than most rewrites take.
PROGRAM = """
import marshal, sys

ModuleSpec = type(sys.__spec__)
MODULES = {modules!r}

class Importer:
    def find_spec(name, path, target=None):
        return ModuleSpec(name, Importer, is_package=True) if name in MODULES else None

    def create_module(spec):
        return None

    def exec_module(module):
        exec(marshal.loads(MODULES[module.__name__]), vars(module))

sys.meta_path.insert(0, Importer)
from {module} import main
sys.exit(main(sys.argv[1:]))
"""


def module_name(path: Path) -> str:
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def check(paths: list[Path]) -> list[str]:
    """Every module's error, so that one build names all that is missing."""
    errors = []
    for path in paths:
        try:
            importlib.import_module(module_name(path))
        except Exception as error:
            errors.append(f"{place(error, path)}: error: {type(error).__name__}: {error}")
    return errors


def place(error: Exception, path: Path) -> str:
    """The innermost line of this project that the error passed through."""
    found, trace = str(path.relative_to(ROOT)), error.__traceback__.tb_next
    while trace:
        file = Path(trace.tb_frame.f_code.co_filename)
        if file.is_relative_to(ROOT):
            found = f"{file.relative_to(ROOT)}:{trace.tb_lineno}"
        trace = trace.tb_next
    return found


def shebang() -> bytes:
    """Naming the interpreter skips version managers' shims, which cost more than a whole run."""
    python = os.fsencode(os.path.realpath(sys.executable))
    usable = len(python) < 120 and len(python.split()) == 1
    return b"#!%s -IS\n" % python if usable else b"#!/usr/bin/env python3\n"


@cache
def compiled(path: Path) -> bytes:
    return marshal.dumps(compile(path.read_bytes(), path.relative_to(ROOT).as_posix(), "exec"))


def pack(program: Path, module: str, paths: list[Path]) -> None:
    """The same sources give the same bytes, so a result of one build holds for another."""
    modules = {module_name(path): compiled(path) for path in paths}
    program.parent.mkdir(exist_ok=True)
    program.write_bytes(shebang() + PROGRAM.format(modules=modules, module=module).encode())
    program.chmod(0o755)


def main() -> int:
    sys.path.insert(0, str(ROOT))
    for package, programs in PROGRAMS.items():
        paths = sorted((ROOT / package).rglob("*.py"))
        errors = check([ROOT / package / f"{module}.py" for module in programs.values()])
        # As a linker would, leave out the modules that no program imports.
        used = [path for path in paths if module_name(path) in sys.modules]
        if errors := errors + check(paths):
            print(*dict.fromkeys(errors), sep="\n", file=sys.stderr)
            return 1
        for program, module in programs.items():
            pack(ROOT / "bin" / program, f"{package}.{module}", used)
            print(f"bin/{program}: {len(used)} modules")
    return 0


if __name__ == "__main__":
    sys.exit(main())
