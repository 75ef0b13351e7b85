"""``init``: a first policy for a project."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stackqual.cli.options import RepoPath, UnusedHome


class BuildSystem(StrEnum):
    CMAKE = "cmake"
    MESON = "meson"
    AUTOTOOLS = "autotools"


def init(
    repo: RepoPath = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace a policy that is there.")] = False,
    tool: Annotated[
        BuildSystem | None,
        typer.Option(
            "--tool", metavar="NAME", help="cmake, meson or autotools, if it has several."
        ),
    ] = None,
    home: UnusedHome = None,
) -> None:
    """Write a first stackqual.toml for this project.

    It recognises CMake, Meson, autotools, Make, Cargo, pytest and lit, and commits nothing. If it
    finds none of them, or there is a policy already, it writes nothing and exits 2.

    Examples:
      stackqual init
      # Start again in another clone.
      stackqual init --repo ../widgets --force
    """
    from stackqual.cli.terminal import console, plain, say
    from stackqual.domain.pasting import command_line
    from stackqual.services.starters import EXAMPLE, UnknownProjectError, write_policy
    from stackqual.services.starters.next_steps import next_steps
    from stackqual.services.starters.project import Project

    project = Project(repo)
    try:
        written = write_policy(project, force=force, tool=tool)
    except UnknownProjectError:
        say(f"# A first policy. Put in your own commands.\n{EXAMPLE}")
        raise
    steps = next_steps(project)
    if project.top != Path.cwd():
        steps.insert(0, ("Go to the project:", [command_line(["cd", str(project.top)])]))
    lines = [plain(f"Wrote {written.path}. A change passes if:", "bold")]
    lines += [plain(f"  {starter.does} (gate {starter.name})") for starter in written.starters]
    for warning in written.warnings:
        lines += [plain(""), plain(warning, "yellow")]
    for text, to_run in steps:
        lines += [plain(""), plain(text), *(plain(f"  {line}", "cyan") for line in to_run)]
    for line in lines:
        console().print(line, soft_wrap=True)
