"""Finding a sanitizer's report, even where a test runner or a script hides its output."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from stackqual.gates.files import ends, regular_size

PREFIX = "sanitizer"
"""Each process that has something to report writes a file of this name and its id."""
REPORT = (
    r"(?:ERROR|WARNING|SUMMARY): "
    r"(?:Address|HWAddress|Leak|Memory|Thread|Type|UndefinedBehavior)Sanitizer: "
    r"|(?<=[\d>)]: )runtime error: "
)
_OPTIONS = {
    "ASAN_OPTIONS": "",
    "HWASAN_OPTIONS": "",
    "LSAN_OPTIONS": "",
    "MSAN_OPTIONS": "",
    "TSAN_OPTIONS": "",
    # Beside AddressSanitizer, GCC's runtime sends nothing but the summary to log_path.
    "UBSAN_OPTIONS": "halt_on_error=1:print_summary=1:report_error_type=1:",
}
_SUMMARY = re.compile(rb"^SUMMARY: .*\n", re.MULTILINE)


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
        if name.startswith(f"{PREFIX}.") and regular_size(folder / name) is not None:
            report = ends(folder / name, 1 << 16)
            # The first line becomes the message, and only the summary names the source line.
            with log.open("ab") as file:
                file.writelines([b"\n", *_SUMMARY.findall(report), _SUMMARY.sub(b"", report)])
            (folder / name).unlink()
