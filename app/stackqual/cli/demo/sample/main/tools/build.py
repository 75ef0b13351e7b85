"""Imports every module, so that a missing one breaks the build, and packs the programs in bin/."""

import importlib
import importlib.util
import marshal
import os
import sys
import zipfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = {
    "model": {"emulate": "cli", "cycles": "cycles", "disassemble": "disassemble"},
    "hotswap": {"rewrite": "cli"},
}
MAIN = "import sys\nfrom {module} import main\nsys.exit(main(sys.argv[1:]))\n"
UNCHECKED_HASH = (1).to_bytes(4, "little")


def check(paths: list[Path]) -> list[str]:
    """Every distinct error, so that one build names all that is missing."""
    errors = {}
    for path in paths:
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        try:
            importlib.import_module(name)
        except Exception as error:
            errors[f"{place(error, path)}: error: {type(error).__name__}: {error}"] = None
    return list(errors)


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
def compiled(name: str, source: bytes) -> bytes:
    header = importlib.util.MAGIC_NUMBER + UNCHECKED_HASH + importlib.util.source_hash(source)
    return header + marshal.dumps(compile(source, name, "exec"))


def pack(program: Path, module: str, paths: list[Path]) -> None:
    """A zipapp without dates, so that the same sources give the same bytes."""
    sources = {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in paths}
    sources["__main__.py"] = MAIN.format(module=module).encode()
    program.parent.mkdir(exist_ok=True)
    program.write_bytes(shebang())
    with zipfile.ZipFile(program, "a") as archive:
        for name, source in sources.items():
            archive.writestr(zipfile.ZipInfo(name), source)
            archive.writestr(zipfile.ZipInfo(f"{name}c"), compiled(name, source))
    program.chmod(0o755)


def main() -> int:
    sys.path.insert(0, str(ROOT))
    for package, programs in PROGRAMS.items():
        paths = sorted((ROOT / package).rglob("*.py"))
        if errors := check(paths):
            print(*errors, sep="\n", file=sys.stderr)
            return 1
        for program, module in programs.items():
            pack(ROOT / "bin" / program, f"{package}.{module}", paths)
            print(f"bin/{program}: {len(paths)} modules")
    return 0


if __name__ == "__main__":
    sys.exit(main())
