"""Fingerprints the environment that commands would run in."""

import hashlib
import os
import platform
import shutil
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from urllib.parse import unquote_to_bytes

from stackqual.domain.builds import Build, Environment, Toolchain
from stackqual.domain.commands import Command
from stackqual.domain.errors import MachineFaultError, MismatchError
from stackqual.domain.jobs import Job, ListRecipe, SurveyRecipe
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import digest
from stackqual.domain.reports import EnvironmentReport
from stackqual.domain.wording import listed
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
    machine, outputs = workspace.machine, dict[str, list[_Printed]]()
    fingerprints, found, reports = {}, {}, {}
    for toolchain in recipe.toolchains:
        key = digest(toolchain.fingerprints, toolchain.env, toolchain.network, toolchain.borrowed)
        if key not in outputs:
            outputs[key] = _outputs(toolchain, workspace)
        programs = _programs(toolchain, machine)
        fingerprints[toolchain.key] = _fingerprint(toolchain, programs, outputs[key], machine)
        found[toolchain.key] = [name for name, content in programs.items() if content]
        reports[toolchain.key] = EnvironmentReport(
            host=platform.node(),
            sandboxed=machine.confinement.sandboxed,
            unsandboxed_because=machine.confinement.lacking,
            fingerprint=tuple(dict.fromkeys(line for one in outputs[key] for line in one.lines)),
            tools=tuple(f"{name} {content[:12]}" for name, content in programs.items() if content),
            system=_system(),
        ).model_dump(mode="json")
    return Observation(Status.OK, detail={**fingerprints, "found": found, "reports": reports})


def verify(environment: Environment, workspace: Workspace) -> None:
    """A result must not be filed under an environment that it did not run in."""
    toolchain, machine = environment.toolchain, workspace.machine
    programs = _programs(toolchain, machine)
    if lacking := [name for name in environment.found if programs[name] is None]:
        raise MismatchError(f"{listed(lacking)} is not installed on the worker")
    outputs = _outputs(toolchain, workspace)
    if environment.sandboxed and machine.confinement.lacking:
        message = f"the worker is not sandboxed, as the others were: {machine.confinement.lacking}"
        raise MismatchError(message, toolchain)
    if _fingerprint(toolchain, programs, outputs, machine) != environment.fingerprint:
        message = "the worker's programs or its fingerprint are not those that were surveyed"
        raise MismatchError(message, toolchain)


def verify_files(job: Job) -> None:
    """A corpus at an absolute path need not be on every worker."""
    paths: list[str | bytes | None] = []
    if isinstance(recipe := job.recipe, ListRecipe):
        corpus = recipe.corpus
        paths += [path for path in (corpus.path, corpus.manifest) if path and path[0] == "/"]
    elif (item := job.tasks[0].item) and item.source:
        paths.append(unquote_to_bytes(item.source.removeprefix("file://")))
    for path in filter(None, paths):
        if not os.path.exists(path):
            raise MismatchError(f"{os.fsdecode(path)} is not on the worker")


@cache
def _system() -> str:
    machine = f"{platform.system()} {platform.release()} {platform.machine()}"
    return f"{machine}, stackqual {version('stackqual')}"


def _programs(toolchain: Toolchain, machine: Machine) -> dict[str, str | None]:
    search = (machine.env | toolchain.env)["PATH"]
    return {name: _program(name, search) for name in toolchain.programs}


def _fingerprint(
    toolchain: Toolchain, programs: dict[str, str | None], outputs: list[_Printed], machine: Machine
) -> str:
    env, settings = machine.env | toolchain.env, machine.settings
    sandbox = machine.confinement.sandboxed and (settings.sandbox_paths, settings.sandbox_devices)
    if sandbox:  # Commands get an empty one there.
        env["HOME"] = toolchain.env.get("HOME", "")
    printed = [output.digest for output in outputs]
    return digest(platform.system(), platform.machine(), env, programs, printed, sandbox)


def _outputs(toolchain: Toolchain, workspace: Workspace) -> list[_Printed]:
    outputs = []
    for index, command in enumerate(toolchain.fingerprints):
        try:
            outputs.append(_output(command, toolchain, workspace))
        except MachineFaultError as error:
            if workspace.cancelled.is_set():
                raise
            if index or not toolchain.borrowed:
                raise MismatchError(str(error)) from error
            outputs.append(_Printed("", []))
    return outputs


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
