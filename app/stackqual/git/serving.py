"""``git upload-pack`` over a part of a mirror.

Git hands out any object that it is asked for by id, whatever refs it offers. A mirror also holds
what ``check`` fetched and other repositories' commits, so each request is read here first.
"""

import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from stackqual.domain.errors import NotFoundError, StackqualError
from stackqual.git.mirror import Mirror
from stackqual.git.program import git, git_streaming, lines
from stackqual.git.remote import is_ref

_CONFIG = "[core]\nbare = true\n[uploadpack]\nallowAnySHA1InWant = true\n"
_LENGTH = re.compile(rb"[0-9a-f]{4}")
_NAMING = re.compile(rb"(want|have|shallow) ([0-9a-f]{40})(?: [ -~]*)?\n?")
# Whatever else could name an object, such as object-info's "oid" or a filter, is left out.
_HARMLESS = re.compile(
    rb"(?:command=(?:ls-refs|fetch)|(?:agent|object-format|server-option)=[ -~]*"
    rb"|peel|symrefs|unborn|done|thin-pack|no-progress|include-tag|ofs-delta|wait-for-done"
    rb"|deepen-relative|deepen(?:-since)? \d+|(?:deepen-not|ref-prefix) [^\0\n]*)\n?"
)
_NO_OBJECT = b"0" * 40


def packet(text: str) -> bytes:
    return b"%04x%s" % (len(text.encode()) + 4, text.encode())


def vetted(
    mirror: Mirror, request: bytes, tips: Collection[str], is_recorded: Callable[[str], bool]
) -> bytes:
    """The request, if it wants only commits that the tips reach or that are recorded.

    Any other commit that the client says it has is blanked. Git would confirm that it exists,
    send deltas against its files, and on being asked to deepen it, send its parents.
    """
    named = list(_named(request))
    wants = {id for verb, id, _ in named if verb == "want"}
    tips = set(filter(mirror.has_commit, tips))
    for want in sorted(wants - _reached(mirror, wants, tips)):
        if not (is_recorded(want) and mirror.has_commit(want)):
            raise NotFoundError(f"upload-pack: not our ref {want}")
    known = _reached(mirror, {id for _, id, _ in named}, tips | wants)
    result = bytearray(request)
    for _, id, at in named:
        if id not in known:
            result[at : at + len(_NO_OBJECT)] = _NO_OBJECT
    return bytes(result)


@contextmanager
def upload_pack(
    mirror: Mirror, refs: Mapping[str, str], head: str, request: bytes | None, version: int
) -> Iterator[int]:
    """A descriptor with the answer to a vetted request, or with the advertisement for None."""
    offered = [
        f"{commit} {ref}"
        for ref, commit in refs.items()
        if is_ref(ref) and mirror.has_commit(commit)
    ]
    # The mirror's objects under other refs: its own name every commit that it ever held.
    with tempfile.TemporaryDirectory(prefix="stackqual-") as folder:
        view = Path(folder)
        (view / "refs").mkdir()
        (view / "config").write_text(_CONFIG)
        (view / "HEAD").write_bytes(lines([f"ref: {head if is_ref(head) else 'refs/heads/main'}"]))
        (view / "packed-refs").write_bytes(lines(offered))
        env = {
            "GIT_OBJECT_DIRECTORY": str(mirror.path / "objects"),
            "GIT_PROTOCOL": f"version={version}",
        }
        options = ["--stateless-rpc", *(["--advertise-refs"] if request is None else [])]
        with git_streaming(
            view, "upload-pack", *options, ".", stdin=request or b"", env=env
        ) as out:
            yield out


def _named(request: bytes) -> Iterator[tuple[str, str, int]]:
    """The verb, the id and the id's offset, of each line that names an object."""
    at = 0
    while at < len(request):
        digits = _LENGTH.match(request, at)
        length = int(digits[0], 16) if digits else -1
        if length in (0, 1):
            at += 4
            continue
        if length < 4 or at + length > len(request):
            raise StackqualError("The request is not in git's packet format.")
        if line := _NAMING.fullmatch(request, at + 4, at + length):
            yield line[1].decode(), line[2].decode(), line.start(2)
        elif not _HARMLESS.fullmatch(request, at + 4, at + length):
            said = request[at + 4 : at + min(length, 64)].decode("latin-1").strip()
            raise StackqualError(f"This server does not take {said!a}.")
        at += length


def _reached(mirror: Mirror, ids: set[str], tips: set[str]) -> set[str]:
    if not (commits := set(filter(mirror.has_commit, ids - tips))):
        return ids & tips
    walk = lines([*commits, *(f"^{tip}" for tip in tips)])
    beyond = git(mirror.path, "rev-list", "--stdin", stdin=walk).decode().split()
    return (ids & tips) | commits.difference(beyond)
