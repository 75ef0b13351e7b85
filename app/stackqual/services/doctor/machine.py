"""git, the home folder and the sandbox."""

import shutil
from collections.abc import Callable
from pathlib import Path

from stackqual.git.creation import OLDEST_GIT, recent_git
from stackqual.git.program import GitError
from stackqual.services.doctor.diagnoses import Diagnosis, ok, problem, warning
from stackqual.settings import Settings

_GIB = 2**30


def git_version() -> Diagnosis:
    try:
        return ok("git", f"Version {recent_git(Path('/'))}.")
    except GitError as error:
        needed = ".".join(map(str, OLDEST_GIT))
        return problem("git", str(error), f"Put git {needed} or later on PATH.")


def home(folder: Path) -> Diagnosis:
    free = shutil.disk_usage(folder).free
    state = f"{folder} has {free / _GIB:.1f} GiB free."
    if free < _GIB:
        return warning("home", state, "Make room for builds, or move STACKQUAL_HOME.")
    if folder.stat().st_mode & 0o077:
        message = f"{folder} is open to other users, and holds repositories' code and logs."
        return warning("home", message, "Close it with `chmod 700`.")
    return ok("home", state)


def sandbox(settings: Settings, probe: Callable[[Settings], str | None]) -> Diagnosis:
    so = "Only writers' pulls run, and with your own access to this machine."
    if settings.sandbox == "off":
        return warning("sandbox", f"It is off. {so}", "Unset STACKQUAL_SANDBOX.")
    lacking = probe(settings)
    if lacking is None:
        return ok("sandbox", "A command ran under bubblewrap.")
    message = f"Unavailable: {lacking.rstrip('.')}."
    if lacking.startswith("STACKQUAL_"):
        return problem("sandbox", message, "Correct that setting; `serve` refuses to start.")
    step = "Install bubblewrap and allow it user namespaces; see docs/security.md."
    if settings.sandbox == "required":
        return problem("sandbox", f"{message} It is required, so `serve` refuses to start.", step)
    return warning("sandbox", f"{message} {so}", step)
