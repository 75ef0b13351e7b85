"""Fingerprints the environment that commands would run in."""

import logging
import os
import platform
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

from stackqual.domain.builds import Build, Environment, Toolchain, environment_id
from stackqual.domain.commands import Command
from stackqual.domain.errors import MachineFaultError, MismatchError
from stackqual.domain.jobs import Job, ListRecipe, SurveyRecipe
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import digest
from stackqual.domain.reports import EnvironmentReport, Tool
from stackqual.domain.wording import listed
from stackqual.gates.files import ends, portable_digest
from stackqual_workers.executors.installed import installed
from stackqual_workers.executors.programs import sources_digest, tools_of
from stackqual_workers.machine import Machine
from stackqual_workers.sandbox.editables import visible_sources
from stackqual_workers.workspace import Workspace

_log = logging.getLogger(__name__)
_LAYOUT_VERSION = 2
"""Goes up when commands see other paths or files than before, so that no old run is reused."""
_FINGERPRINT_SECONDS = 120
_LINES_SHOWN = 100
_STAY_IN_THE_TREE = "both sides share the machine, so a build must install only into its tree"
_TRUSTED_SECONDS = 5
"""Jobs that follow each other closely share one look at what is installed."""


@dataclass(frozen=True)
class Printed:
    digest: str
    lines: list[str]


def survey(recipe: SurveyRecipe, workspace: Workspace) -> Observation:
    machine, outputs = workspace.machine, dict[str, list[Printed]]()
    fingerprints, reports, own = {}, {}, worker_fingerprint(machine)
    began = time.monotonic()
    for toolchain in recipe.toolchains:
        key = digest(toolchain.fingerprints, toolchain.env, toolchain.network, toolchain.borrowed)
        if key not in outputs:
            outputs[key] = [*own, *_outputs(toolchain, workspace)]
        tools = tools_of(toolchain, workspace)
        software = _software(toolchain, machine, since=began)
        fingerprints[toolchain.key] = _fingerprint(
            toolchain, tools, software, outputs[key], machine
        )
        reports[toolchain.key] = EnvironmentReport(
            id=environment_id(fingerprints[toolchain.key]),
            hosts=(platform.node(),),
            sandboxed=machine.confinement.sandboxed,
            unsandboxed_because=machine.confinement.lacking,
            fingerprint=tuple(line for one in outputs[key] for line in one.lines),
            tools=tools,
            system=_system(),
        ).model_dump(mode="json")
    return Observation(Status.OK, detail={**fingerprints, "reports": reports})


def verify(environment: Environment, workspace: Workspace) -> None:
    """A result must not be filed under an environment that it did not run in."""
    toolchain, machine = environment.toolchain, workspace.machine
    tools = tools_of(toolchain, workspace)
    if lacking := sorted({*environment.found} - {tool.name for tool in tools}):
        raise MismatchError(f"{listed(lacking)} is not installed on the worker")
    outputs = [*worker_fingerprint(machine), *_outputs(toolchain, workspace)]
    if environment.sandboxed and machine.confinement.lacking:
        message = f"the worker is not sandboxed, as the others were: {machine.confinement.lacking}"
        raise MismatchError(message, toolchain)
    for age in (_TRUSTED_SECONDS, 0):
        software = _software(toolchain, machine, since=time.monotonic() - age)
        if _fingerprint(toolchain, tools, software, outputs, machine) == environment.fingerprint:
            return
    places = ", ".join(f"{place} {found[:8]}" for place, found in software.items())
    _log.info("The software of this worker, to compare with another's: %s", places)
    message = (
        "the worker's software or fingerprint is not what this qualification began with, "
        "as after an install or an upgrade"
    )
    if not machine.confinement.sandboxed:
        message += f"; {_STAY_IN_THE_TREE}"
    raise MismatchError(message, toolchain)


@contextmanager
def leaving_software_alone(environment: Environment, machine: Machine) -> Iterator[None]:
    """Without a sandbox a build can install its code where the other side would run it."""
    if machine.confinement.sandboxed:
        yield
        return
    before = _software(environment.toolchain, machine, since=0)
    yield
    after = _software(environment.toolchain, machine, since=0)
    if places := sorted({place for place, _ in before.items() ^ after.items()}):
        message = f"{listed(places)} changed during the build; {_STAY_IN_THE_TREE}"
        raise MismatchError(message, environment.toolchain)


def verify_files(job: Job) -> None:
    """A corpus at an absolute path need not be on every worker."""
    paths: list[str | bytes] = []
    if isinstance(job.recipe, ListRecipe):
        paths += job.recipe.corpus.paths_on_workers
    elif (item := job.tasks[0].item) and item.file:
        paths.append(item.file)
    for path in paths:
        if not os.path.exists(path):
            raise MismatchError(f"{os.fsdecode(path)} is not on the worker")


@cache
def _system() -> str:
    machine = f"{platform.system()} {platform.release()} {platform.machine()}"
    return f"{machine}, stackqual {version('stackqual')}"


def worker_fingerprint(machine: Machine) -> list[Printed]:
    """The operator's command runs outside the sandbox, which hides most of what it would read."""
    if not (command := machine.settings.fingerprint):
        return []
    try:
        printed = subprocess.check_output(
            ["/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env=machine.env,
            timeout=_FINGERPRINT_SECONDS,
        ).decode(errors="replace")
    except subprocess.TimeoutExpired:
        raise MismatchError("the worker's fingerprint command timed out") from None
    except subprocess.CalledProcessError as error:
        said = "".join(f": {line}" for line in _shown(error.output.decode(errors="replace"))[-1:])
        message = f"the worker's fingerprint command exited {error.returncode}{said}"
        raise MismatchError(message) from None
    return [Printed(digest(printed), _shown(printed))]


def _shown(text: str) -> list[str]:
    return [line.strip()[:200] for line in text.splitlines() if line.strip()][:_LINES_SHOWN]


def _software(toolchain: Toolchain, machine: Machine, since: float) -> dict[str, str]:
    settings = machine.settings
    further = map(os.path.expanduser, settings.sandbox_paths)
    own = os.path.realpath(settings.home)
    env, sandboxed = machine.env | toolchain.env, machine.confinement.sandboxed
    return installed(
        env, toolchain.programs, further, own, since, sandboxed=sandboxed, inline=toolchain.inline
    )


def _fingerprint(
    toolchain: Toolchain,
    tools: tuple[Tool, ...],
    software: dict[str, str],
    outputs: list[Printed],
    machine: Machine,
) -> str:
    env, settings = machine.env | toolchain.env, machine.settings
    sandbox = machine.confinement.sandboxed and (settings.sandbox_paths, settings.sandbox_devices)
    if sandbox:  # Commands get an empty one there.
        env["HOME"] = toolchain.env.get("HOME", "")
    printed = [output.digest for output in outputs]
    system, places = (platform.system(), platform.machine()), ascii(software)
    return digest(system, env, tools, places, printed, sandbox, _LAYOUT_VERSION)


def _outputs(toolchain: Toolchain, workspace: Workspace) -> list[Printed]:
    outputs = []
    for index, command in enumerate(toolchain.fingerprints):
        try:
            outputs.append(_output(command, toolchain, workspace))
        except MachineFaultError as error:
            if workspace.cancelled.is_set():
                raise
            if index or not toolchain.borrowed:
                raise MismatchError(str(error)) from error
            outputs.append(Printed("", []))
    # An editable package changes while its version stays the same.
    env = workspace.machine.env | toolchain.env
    if sources := visible_sources(env, sandboxed=workspace.machine.confinement.sandboxed):
        content = sources_digest(sources)
        names = listed(dict.fromkeys(source.name for source in sources))
        outputs.append(Printed(content, _shown(f"Editable sources {content[:12]}: {names}")))
    return outputs


def _output(command: Command, toolchain: Toolchain, workspace: Workspace) -> Printed:
    how = Build(
        run=command, env=toolchain.env, timeout=_FINGERPRINT_SECONDS, network=toolchain.network
    )
    with workspace.bench(how, {"tree": (tree := workspace.new_folder("empty"))}) as bench:
        run = bench.run(command)
        status, message = run.status(None, None)
        if status is not Status.OK:
            raise MachineFaultError(f"the fingerprint command failed: {message}")
        lines = ends(run.log, 1 << 14).decode(errors="replace").splitlines()
        shown = _shown("\n".join(map(bench.readable, lines)))
        folders = {"scratch": str(bench.folder.parent), "tree": str(tree)}
        return Printed(portable_digest(run.log, folders), shown)
