"""The commands that help to write a policy: ``init`` and ``schema``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from stackqual.cli.options import RepoPath, UnusedHome
from stackqual.cli.terminal import console, plain, print_json, print_notice


class BuildSystem(StrEnum):
    CMAKE = "cmake"
    MESON = "meson"
    AUTOTOOLS = "autotools"


def init(
    repo: RepoPath = Path(),
    force: Annotated[
        bool, typer.Option("--force", help="Replace the stackqual.toml that is already there.")
    ] = False,
    tool: Annotated[
        BuildSystem | None,
        typer.Option(
            "--tool",
            metavar="NAME",
            help="The build system to use if the project has several: cmake, meson or autotools.",
        ),
    ] = None,
    home: UnusedHome = None,
) -> None:
    """Write a first stackqual.toml for this project.

    This recognises CMake, Meson, autotools, Make, Cargo, pytest and lit. It commits nothing. If it
    finds none of those tools, or a policy already exists, it writes nothing and exits 2.

    Examples:
      stackqual init
      # Replace the policy of another clone.
      stackqual init --repo ../widgets --force
    """
    from stackqual.cli.init.policy import EXAMPLE, UnknownProjectError, next_steps, write_policy
    from stackqual.cli.init.project import Project
    from stackqual.core.text import command_line

    project = Project(repo)
    try:
        written = write_policy(project, force=force, tool=tool)
    except UnknownProjectError:
        print_notice(f"# An example policy. Replace the commands with your own.\n{EXAMPLE}")
        raise
    steps = next_steps(project)
    if project.top != Path.cwd():
        steps.insert(0, ("Go to the project:", [command_line(["cd", str(project.top)])]))
    lines = [plain(f"Wrote {written.path}. A change passes if:", "bold")]
    lines += [plain(f"  {starter.passes_if} (gate {starter.name})") for starter in written.starters]
    for warning in written.warnings:
        lines += [plain(""), plain(warning, "yellow")]
    for text, to_run in steps:
        lines += [plain(""), plain(text), *(plain(f"  {line}", "cyan") for line in to_run)]
    for line in lines:
        console().print(line, soft_wrap=True)


def schema(home: UnusedHome = None) -> None:
    """Print the policy's JSON Schema, for editors.

    Save the schema beside stackqual.toml, and start stackqual.toml with the line `#:schema
    ./stackqual.schema.json`. Taplo and Even Better TOML can then complete, explain and check the
    policy's keys.

    Examples:
      stackqual schema > stackqual.schema.json
    """
    from stackqual.gates.policy_schema import policy_schema

    print_json(policy_schema())
