"""The name of ``origin``. Unlike ``Clone``, it needs no history, which CI's clones lack."""

import re
from pathlib import Path

import pygit2

from stackqual.git.program import git_with_status, readable

_HOSTED = re.compile(
    r"(?:(?:https?|ssh|git)://[^/]+/|[^/:]+:(?!//)/?)"  # a URL or scp's host:
    r"(?:[^/]+/)*(?P<owner>[\w.-]+)/(?P<name>[\w.-]+?)(?:\.git)?/*"
)


def hosted_name(path: Path) -> str | None:
    if (found := pygit2.discover_repository(str(path.absolute()), True)) is None:
        return None
    _, url = git_with_status(Path(found), "config", "--get", "remote.origin.url", accept=(0, 1))
    return name_in(readable(url).strip())


def host_in(url: str) -> str | None:
    found = re.match(r"(?:\w+://)?(?:[^/@]*@)?([\w.-]+)[:/]", url) if name_in(url) else None
    return found[1].lower() if found else None


def name_in(url: str) -> str | None:
    hosted = _HOSTED.fullmatch(url)
    return f"{hosted['owner']}/{hosted['name']}" if hosted else None
