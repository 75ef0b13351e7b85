"""Finding a sanitizer's report, even where a test runner or a script hides its output."""

import os
from collections.abc import Mapping
from pathlib import Path

from stackqual.gates.files import ends

PREFIX = "sanitizer"
"""Each process that has something to report writes a file of this name and its id."""
REPORT = (
    r"(?:ERROR|WARNING): (?:Address|HWAddress|Leak|Memory|Thread|Type|UndefinedBehavior)Sanitizer: "
    r"|(?<=[\d>)]: )runtime error: "
)
_OPTIONS = {
    "ASAN_OPTIONS": "",
    "HWASAN_OPTIONS": "",
    "LSAN_OPTIONS": "",
    "MSAN_OPTIONS": "",
    "TSAN_OPTIONS": "",
    # Beside AddressSanitizer, GCC's runtime ignores log_path.
    "UBSAN_OPTIONS": "halt_on_error=1:",
}


def options(env: Mapping[str, str], folder: str) -> dict[str, str]:
    """The policy's own options come last, and so win."""
    quote = "'" if '"' in folder else '"'
    return {
        name: f"{ours}log_path={quote}{folder}/{PREFIX}{quote}:{env.get(name, '')}".rstrip(":")
        for name, ours in _OPTIONS.items()
    }


def collect(folder: Path, log: Path) -> None:
    """Move the reports into the log, where they would have been."""
    for name in sorted(os.listdir(folder)):
        if name.startswith(f"{PREFIX}."):
            with log.open("ab") as file:
                file.write(b"\n" + ends(folder / name, 1 << 16))
            (folder / name).unlink()
