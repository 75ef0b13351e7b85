"""Fingerprints the environment that commands would run in."""

import hashlib
import os
import platform
import shutil
from dataclasses import dataclass
from functools import lru_cache

from stackqual.domain.builds import Build, Environment, Toolchain
from stackqual.domain.commands import Command
from stackqual.domain.errors import MachineFaultError
from stackqual.domain.jobs import SurveyRecipe
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import digest
from stackqual.domain.reports import EnvironmentReport
from stackqual.gates.files import ends, portable_digest
from stackqual_workers.machine import Machine
from stackqual_workers.workspace import Workspace

_FINGERPRINT_SECONDS = 120
_LINES_SHOWN = 3


@dataclass(frozen=True)
class _Printed:
    digest: str
    lines: list[str]


def survey(recipe: SurveyRecipe, workspace: Workspace) -> Observation:
    confinement, outputs = workspace.machine.confinement, dict[str, list[_Printed]]()
    found, reports = {}, {}
    for toolchain in recipe.toolchains:
        if (key := digest(toolchain.fingerprints, toolchain.env, toolchain.network)) not in outputs:
            outputs[key] = _outputs(toolchain, workspace)
        found[toolchain.key] = _fingerprint(toolchain, outputs[key], workspace.machine)
        reports[toolchain.key] = EnvironmentReport(
            host=platform.node(),
            sandboxed=confinement.sandboxed,
            unsandboxed_because=confinement.lacking,
            fingerprint=tuple(dict.fromkeys(line for one in outputs[key] for line in one.lines)),
        ).model_dump(mode="json")
    return Observation(Status.OK, detail={**found, "reports": reports})


def verify(environment: Environment, workspace: Workspace) -> None:
    """A result must not be filed under an environment that it did not run in."""
    toolchain, machine = environment.toolchain, workspace.machine
    if environment.sandboxed and machine.confinement.lacking:
        raise MachineFaultError(f"the worker is no longer sandboxed: {machine.confinement.lacking}")
    if _fingerprint(toolchain, _outputs(toolchain, workspace), machine) != environment.fingerprint:
        raise MachineFaultError(
            "the worker's programs or its fingerprint changed since the qualification began"
        )


def _fingerprint(toolchain: Toolchain, outputs: list[_Printed], machine: Machine) -> str:
    env, settings = machine.env | toolchain.env, machine.settings
    programs = [_program(name, env["PATH"]) for name in toolchain.programs]
    sandbox = machine.confinement.sandboxed and (settings.sandbox_paths, settings.sandbox_devices)
    printed = [output.digest for output in outputs]
    return digest(platform.system(), platform.machine(), env, programs, printed, sandbox)


def _outputs(toolchain: Toolchain, workspace: Workspace) -> list[_Printed]:
    return [_output(command, toolchain, workspace) for command in toolchain.fingerprints]


def _output(command: Command, toolchain: Toolchain, workspace: Workspace) -> _Printed:
    how = Build(
        run=command, env=toolchain.env, timeout=_FINGERPRINT_SECONDS, network=toolchain.network
    )
    with workspace.bench(how, {"tree": (tree := workspace.new_folder("empty"))}) as bench:
        run = bench.run(command)
        status, message = run.status(None, None)
        if status is not Status.OK:
            raise MachineFaultError(f"the fingerprint command failed: {message}")
        lines = ends(run.log, 1 << 14).decode(errors="replace").splitlines()
        shown = [bench.readable(line).strip()[:200] for line in lines if line.strip()]
        folders = {"scratch": str(bench.folder.parent), "tree": str(tree)}
        return _Printed(portable_digest(run.log, folders), shown[:_LINES_SHOWN])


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
