"""Runs a repository's commands under bubblewrap, where they see their own job and the toolchain."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.fields import Limits
from stackqual.domain.wording import listed
from stackqual.gates.mounts import Mounts
from stackqual.gates.runs import Launch
from stackqual.settings import Settings
from stackqual_workers.runner_process import RunnerProcess
from stackqual_workers.sandbox.layout import SCRATCH, Layout, View


@dataclass(frozen=True)
class Confinement:
    """Decided once, at start-up. From then on a sandbox that does not start is a machine fault."""

    lacking: str | None
    """Why commands run without a sandbox, if they do."""

    @property
    def sandboxed(self) -> bool:
        return self.lacking is None


def confinement(settings: Settings, forks: Sequence[str] = ()) -> Confinement:
    """``forks`` are the pulls from forks that are about to be run."""
    if settings.sandbox == "off":
        return Confinement("STACKQUAL_SANDBOX is off")
    if mistake := _mistake(settings):  # A typing error must not switch the sandbox off.
        raise StackqualError(f"{mistake}.")
    lacking = probe(settings)
    if lacking and settings.sandbox == "required":
        raise StackqualError(f"STACKQUAL_SANDBOX is required, but {lacking}.")
    if lacking and forks:
        raise StackqualError(
            f"The code of {listed(forks)} is from a fork and runs only in the sandbox, but "
            f"{lacking}. `stackqual doctor` helps to set it up. To run that code with all your "
            "files and keys in its reach, set STACKQUAL_SANDBOX=off."
        )
    return Confinement(lacking)


def probe(settings: Settings) -> str | None:
    """Why the sandbox is unavailable, or None once a command has run in it."""
    if shutil.which("bwrap") is None:
        return "bubblewrap (bwrap) is not installed"
    if mistake := _mistake(settings):
        return mistake
    settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="probe-", dir=settings.home) as name:
        scratch, env = Path(name, "scratch"), {"PATH": os.environ.get("PATH", os.defpath)}
        scratch.mkdir()
        layout = Layout(settings, View(), env, scratch, Path(name, "private"))
        runner, log = RunnerProcess(layout.command), scratch / "log"
        launch = Launch(["/bin/sh", "-c", ":"], SCRATCH, env, Limits(timeout=60), log, log)
        try:
            ending = runner.run(launch, Mounts({str(scratch): SCRATCH}))
        except MachineFaultError as error:
            return str(error)
        finally:
            runner.close()
    if ending.exit:
        return f"/bin/sh does not run in the sandbox: {ending.unstartable or ending.exit}"
    return None


def _mistake(settings: Settings) -> str | None:
    named = {"PATHS": settings.sandbox_paths, "DEVICES": settings.sandbox_devices}
    for name, paths in named.items():
        for path in paths:
            names = f"STACKQUAL_SANDBOX_{name} names {path}, which"
            if not os.path.isabs(full := os.path.expanduser(path)):
                return f"{names} is not an absolute path"
            if not os.path.exists(full):
                return f"{names} does not exist"
            real = Path(full).resolve()
            if real.is_relative_to(settings.home):
                return f"{names} lies in stackqual's home folder"
            if real == Path("/") or real.is_relative_to("/proc"):
                return f"{names} would show the machine's processes"
            if name == "DEVICES" and Path("/dev") not in real.parents:
                return f"{names} is not in /dev"
    return None
