"""Fingerprints the environment that commands would run in."""

import hashlib
import os
import platform
import shutil
from functools import lru_cache

from stackqual.domain.builds import Environment, Toolchain
from stackqual.domain.commands import Command
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.fields import Limits
from stackqual.domain.jobs import SurveyRecipe
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import digest
from stackqual.gates.files import portable_digest
from stackqual_workers.workspace import Workspace

_FINGERPRINT_SECONDS = 120


def survey(recipe: SurveyRecipe, workspace: Workspace) -> Observation:
    printed: dict[str, str] = {}
    found = {t.key: _fingerprint(t, workspace, printed) for t in recipe.toolchains}
    return Observation(Status.OK, detail=found)


def verify(environment: Environment, workspace: Workspace) -> None:
    """A result must not be filed under an environment that it did not run in."""
    if _fingerprint(environment.toolchain, workspace, {}) != environment.fingerprint:
        raise MachineFaultError(
            "the worker's programs or its fingerprint changed since the qualification began"
        )


def _fingerprint(toolchain: Toolchain, workspace: Workspace, printed: dict[str, str]) -> str:
    env = workspace.machine.env | toolchain.env
    programs = [_program(name, env["PATH"]) for name in toolchain.programs]
    command = digest(toolchain.fingerprints, toolchain.env)
    if command not in printed:
        printed[command] = digest(
            [_output(c, toolchain, workspace) for c in toolchain.fingerprints]
        )
    return digest(platform.system(), platform.machine(), env, programs, printed[command])


def _output(command: Command, toolchain: Toolchain, workspace: Workspace) -> str:
    limits = Limits(env=toolchain.env, timeout=_FINGERPRINT_SECONDS)
    with workspace.bench(limits, {"tree": workspace.folder / "tmp"}) as bench:
        run = bench.run(command)
        status, message = run.status(None, None)
        if status is not Status.OK:
            raise MachineFaultError(f"the fingerprint command failed: {message}")
        return portable_digest(run.log, {"scratch": str(workspace.folder)})


def _program(name: str, search: str) -> str | None:
    path = name if name.startswith("/") else shutil.which(name, path=search)
    if path is None or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    status = os.stat(path)
    return _contents(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=256)
def _contents(path: str, _version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
