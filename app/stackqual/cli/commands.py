"""Every command, by who uses it and in the order of use.

A command is a function whose docstring is its help. It imports the heavy libraries only as it runs.
"""

from collections.abc import Callable
from typing import Annotated

import typer

from stackqual.cli import (
    audit,
    check,
    completion,
    demo,
    doctor,
    failures,
    fleet,
    init,
    repos,
    restack,
    schema,
    serve,
    stack,
    status,
    tokens,
    upkeep,
)
from stackqual.cli.helping import Sections
from stackqual.cli.parser import PROGRAM, Command, Group

SECTIONS: dict[str, dict[str, Callable[..., None]]] = {
    "Begin here": {
        "demo": demo.demo,
        "init": init.init,
        "check": check.check,
    },
    "For a pull's author": {
        "stack": stack.stack,
        "repro": failures.repro,
        "bisect": failures.bisect,
        "restack": restack.restack,
        "status": status.status,
    },
    "For whoever runs the service": {
        "repo add": repos.add,
        "repo list": repos.list_,
        "doctor": doctor.doctor,
        "serve": serve.serve,
        "repo share": repos.share,
        "repo unshare": repos.unshare,
        "token create": tokens.create,
        "token list": tokens.list_,
        "token revoke": tokens.revoke,
        "token resume": tokens.resume,
        "token link": tokens.link,
        "audit": audit.audit,
        "gc": upkeep.gc,
        "backup": upkeep.backup,
        "restore": upkeep.restore,
    },
    "For a fleet of several machines": {
        "migrate": fleet.migrate,
        "scheduler": fleet.scheduler,
        "worker": fleet.worker,
    },
    "For your editor and shell": {
        "schema": schema.schema,
        "completion": completion.completion,
    },
}


class _Program(Group):
    def sections(self) -> Sections:
        leaves = self.leaves()
        return {heading: {n: leaves[n] for n in names} for heading, names in SECTIONS.items()}


def _print_version(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from importlib.metadata import version

        print(f"{PROGRAM} {version('stackqual')}")
        raise typer.Exit


def _program(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Qualify stacked pull requests: PASS, FAIL or INCONCLUSIVE, with reasons.

    Examples:
      # See it at work on a sample.
      stackqual demo
      # In your own clone, write a policy and commit it to the target branch.
      stackqual init
      # Then, on a branch:
      stackqual check
      # Every command has help of its own.
      stackqual check --help
    """


def _assembled() -> typer.Typer:
    program = typer.Typer(
        name=PROGRAM,
        cls=_Program,
        callback=_program,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    groups = {"": program}
    for name, about in (("repo", repos.HELP), ("token", tokens.HELP)):
        groups[name] = typer.Typer(cls=Group, help=about)
        program.add_typer(groups[name], name=name)
    for section in SECTIONS.values():
        for words, function in section.items():
            group, _, name = words.rpartition(" ")
            groups[group].command(name, cls=Command)(function)
    return program


app = _assembled()
