"""What a corpus must hold: the items that its manifest pins, or else those that it had before."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from stackqual.domain.errors import StackqualError
from stackqual.domain.wording import listed

SIZE_LIMIT = 64 << 20
_PLAIN = re.compile(r"(?P<escaped>\\)?(?P<sha256>[0-9a-fA-F]{64})(?: [ *]|[ \t]+)(?P<path>.+)")
_TAGGED = re.compile(
    r"(?P<escaped>\\)?SHA(?:2-)?256 ?\((?P<path>.+)\) ?= (?P<sha256>[0-9a-fA-F]{64})"
)
_DECORATED = re.compile(r"""["'](.+)["'](?:\s+#.*)?|(.*?\S)\s+#.*""")
_OUTSIDE = re.compile(r"(?:\.\.|[A-Za-z]:)?/")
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
        if "\0" in line:
            raise StackqualError(
                f"line {number} of {name} has a NUL; save it as UTF-8, without sha256sum's -z."
            )
        if not (entry := _PLAIN.fullmatch(line) or _TAGGED.fullmatch(line)):
            raise StackqualError(
                f"line {number} of {name} is not a SHA-256 and a path, as sha256sum prints them: "
                f"{line[:80]!r}."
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
    folder = posixpath.normpath(folder)
    # `sha256sum * > SUMS` may list the manifest itself.
    own = posixpath.normpath(name).removeprefix(f"{folder}/")
    wanted = []
    for path, sha256 in _from_folder(pins, found, folder):
        if path == own:
            continue
        # Other files may be listed, but a misspelt item must not slip through as one of them.
        if path not in found and _OUTSIDE.match(path):
            raise StackqualError(f"{name} pins {path}; its paths should start from {folder}.")
        if is_item(path):
            wanted.append((path, sha256))
        elif (bare := _DECORATED.fullmatch(path)) and is_item(bare[1] or bare[2]):
            raise StackqualError(f"{name} pins {path}; a path takes no quotes and no comment.")
    if not wanted:
        raise StackqualError(f"{name} pins no item; its paths should start from {folder}.")
    missing = [path for path, _ in wanted if path not in found]
    altered = [path for path, sha256 in wanted if found.get(path, sha256) != sha256]
    problems = [f"missing: {listed(missing, 5)}"] * bool(missing)
    problems += [f"with another SHA-256: {listed(altered, 5)}"] * bool(altered)
    if problems:
        raise StackqualError(f"the corpus is not as {name} pins it; {'; '.join(problems)}.")


def lost_items(
    before: Mapping[str, str], now: Mapping[str, str], is_meant: Callable[[str], bool]
) -> list[str]:
    """Both map paths to digests. An item whose content is at a new path has only been renamed."""
    arrived = Counter(sha256 for path, sha256 in now.items() if path not in before)
    lost = []
    for path, sha256 in before.items():
        if path not in now and not is_meant(path):
            arrived[sha256] -= 1
            lost += [path] * (arrived[sha256] < 0)
    return lost


def _from_folder(
    pins: Mapping[str, str], found: Mapping[str, str], folder: str
) -> Iterator[tuple[str, str]]:
    """Lines may have been added on Windows, or from the repository's root."""
    prefix = f"{folder}/"
    has_namesake = any(path.startswith(prefix) for path in pins.keys() & found.keys())
    for written, sha256 in pins.items():
        path = written if written in found else posixpath.normpath(written.replace("\\", "/"))
        inside = path.removeprefix(prefix)
        yield path if has_namesake or inside in pins else inside, sha256
