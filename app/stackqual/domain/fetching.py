"""How a reader gets an exact commit from the service."""

import shlex


def git_url(base_url: str, repo: str) -> str:
    return f"{base_url.rstrip('/')}/{repo}.git"


def fetch_command(base_url: str, repo: str, commit: str) -> str:
    """It leaves the commit in ``FETCH_HEAD``. What ``check`` made is not served."""
    return shlex.join(["git", "fetch", git_url(base_url, repo), commit])
