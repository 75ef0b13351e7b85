"""The name of ``origin``. Unlike ``Clone``, it needs no history, which CI's clones lack."""

from pathlib import Path

import pygit2

from stackqual.git.clone import _HOSTED
from stackqual.git.program import git_with_status, readable


def hosted_name(path: Path) -> str | None:
    if (found := pygit2.discover_repository(str(path.absolute()), True)) is None:
        return None
    _, url = git_with_status(Path(found), "config", "--get", "remote.origin.url", accept=(0, 1))
    hosted = _HOSTED.fullmatch(readable(url).strip())
    return f"{hosted['owner']}/{hosted['name']}" if hosted else None
