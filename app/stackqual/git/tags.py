"""The tag that names a commit's version."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from stackqual.git.mirror import Mirror
from stackqual.git.program import git, git_with_status, lines

_RELEASE = re.compile(r"v\d")


def version_tags(mirror: Mirror, commit: str, tags: Mapping[str, str]) -> str | None:
    """The nearest tag. After a space comes the one that ``--match 'v[0-9]*'`` finds, if another."""
    nearest = nearest_tag(mirror, commit, tags)
    if nearest is None or _RELEASE.match(nearest):
        return nearest
    release = nearest_tag(mirror, commit, {n: id for n, id in tags.items() if _RELEASE.match(n)})
    return f"{nearest} {release}" if release else nearest


def nearest_tag(mirror: Mirror, commit: str, tags: Mapping[str, str]) -> str | None:
    """Of these tags, each with its commit, the one that ``git describe --tags`` would start from.

    A name with a digit comes first, as for setuptools-scm, so that ``latest`` hides no release.
    """
    numbered = {name: id for name, id in tags.items() if re.search(r"\d", name)}
    for choice in (numbered, tags) if len(numbered) < len(tags) else (tags,):
        if tagged := _nearest(mirror, commit, set(filter(mirror.has_commit, choice.values()))):
            return max((name for name, id in choice.items() if id == tagged), key=_release_order)
    return None


def _nearest(mirror: Mirror, commit: str, tagged: set[str]) -> str | None:
    if not tagged:
        return None
    # The mirror keeps no tags, since clones that share it may disagree about them.
    with tempfile.TemporaryDirectory(prefix="stackqual-") as folder:
        view = Path(folder)
        git(view, "init", "--quiet", "--bare", "--template=")
        (view / "packed-refs").write_bytes(lines([f"{id} refs/tags/{id}" for id in tagged]))
        env = {"GIT_OBJECT_DIRECTORY": str(mirror.path / "objects")}
        question = ("describe", "--tags", "--abbrev=0", f"{commit}^0")
        status, answer = git_with_status(view, *question, env=env, accept=(0, 128))
    return None if status else answer.decode().strip()


def _release_order(name: str) -> tuple[list[int], int, str]:
    """Of one commit's tags, v1.2.0 comes after v1 and v1.2.0-rc1, and all after build-70."""
    dotted = re.search(r"\d+(?:\.\d+)+", name)
    return [int(part) for part in dotted[0].split(".")] if dotted else [], -len(name), name
