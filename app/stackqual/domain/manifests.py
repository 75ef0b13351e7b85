"""A corpus's manifest: what ``sha256sum`` prints for its items."""

import posixpath
import re
from collections.abc import Callable, Mapping

from stackqual.domain.errors import StackqualError
from stackqual.domain.wording import listed

SIZE_LIMIT = 64 << 20
_PLAIN = re.compile(r"(?P<escaped>\\)?(?P<sha256>[0-9a-fA-F]{64})(?: [ *]|[ \t]+)(?P<path>.+)")
_TAGGED = re.compile(r"(?P<escaped>\\)?SHA256 ?\((?P<path>.+)\) ?= (?P<sha256>[0-9a-fA-F]{64})")
_ESCAPES = {"n": "\n", "r": "\r", "\\": "\\"}


def read_manifest(content: bytes, name: str) -> dict[str, str]:
    """Each path's pin."""
    if len(content) > SIZE_LIMIT:
        raise StackqualError(f"{name} is larger than 64 MiB, the limit for a manifest.")
    pins: dict[str, str] = {}
    # Names outside UTF-8 are spelled as the items' are.
    lines = re.split(r"\r\n|\r|\n", content.decode("utf-8-sig", "backslashreplace"))
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        if not (entry := _PLAIN.fullmatch(line) or _TAGGED.fullmatch(line)):
            raise StackqualError(
                f"line {number} of {name} is not a SHA-256 and a path, as sha256sum prints them "
                "in UTF-8."
            )
        path, sha256 = entry["path"], entry["sha256"].lower()
        if entry["escaped"]:
            path = re.sub(r"\\([nr\\])", lambda escape: _ESCAPES[escape[1]], path)
        if pins.setdefault(posixpath.normpath(path), sha256) != sha256:
            raise StackqualError(f"line {number} of {name} gives {path} a second pin.")
    return pins


def check_pins(
    pins: Mapping[str, str],
    found: Mapping[str, str],
    folder: str,
    is_item: Callable[[str], bool],
    name: str,
) -> None:
    """Each pinned item must be there as pinned. Other items are welcome: they only add evidence."""
    if all(path.startswith(f"{folder}/") for path in pins) and not pins.keys() & found.keys():
        pins = {path.removeprefix(f"{folder}/"): sha256 for path, sha256 in pins.items()}
    # `sha256sum * > SUMS` may list the manifest itself.
    own = name.removeprefix(f"{folder}/")
    pins = {path: sha256 for path, sha256 in pins.items() if is_item(path) and path != own}
    if not pins:
        raise StackqualError(f"{name} pins no item; its paths should start from {folder}.")
    missing = [path for path in pins if path not in found]
    altered = [path for path, sha256 in pins.items() if found.get(path, sha256) != sha256]
    problems = [f"missing: {listed(missing, 5)}"] * bool(missing)
    problems += [f"with another SHA-256: {listed(altered, 5)}"] * bool(altered)
    if problems:
        raise StackqualError(f"the corpus is not as {name} pins it; {'; '.join(problems)}.")
