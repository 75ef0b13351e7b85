"""``check`` and ``stack``: working on a clone, with no server."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.options import (
    FAIL,
    INCONCLUSIVE,
    PASS,
    WRONG_USE,
    Home,
    JunitPath,
    MarkdownPath,
    PolicyPath,
    empty_reports,
)
from stackqual.cli.terminal import complain, console, say
from stackqual.domain.errors import NotFoundError

if TYPE_CHECKING:
    from stackqual.services.context import Context
    from stackqual.services.local import PullList

Wanted = Annotated[
    str | None,
    typer.Argument(
        metavar="[PULL]",
        help="A local branch, by default the current one. With --pulls, a pull's number.",
    ),
]
RepoPath = Annotated[Path, typer.Option("--repo", metavar="PATH", help="The clone to read.")]
Name = Annotated[
    str | None, typer.Option(metavar="OWNER/NAME", help="The repository's name, if not origin's.")
]
Base = Annotated[
    str | None, typer.Option(metavar="BRANCH", help="The target, if not the default branch.")
]
PullsPath = Annotated[
    str | None,
    typer.Option("--pulls", metavar="FILE", help="What `gh pr list --json` prints; - for stdin."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the document as JSON.")]


def check(
    pull: Wanted = None,
    repo: RepoPath = Path(),
    name: Name = None,
    base: Base = None,
    policy: PolicyPath = None,
    pulls: PullsPath = None,
    start: Annotated[
        list[str] | None,
        typer.Option(metavar="GATE", help="Start a gate that would wait. May be repeated."),
    ] = None,
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Give every gate and failed build one more attempt.")
    ] = False,
    probe: Annotated[
        bool,
        typer.Option(
            "--probe",
            help="If it does not build, search all open pulls for what it needs. "
            "If it does, say which prerequisites it builds without.",
        ),
    ] = False,
    as_json: Json = False,
    markdown: MarkdownPath = None,
    junit: JunitPath = None,
    home: Home = None,
) -> None:
    """Qualify a pull and its prerequisites.

    Exits 0 if the whole stack passes, 1 if it fails, 3 if it is inconclusive, 2 on wrong use.
    """
    from stackqual.cli.progress import follow
    from stackqual.cli.summary import Source, print_check
    from stackqual.domain.facts import Rerun
    from stackqual.domain.pasting import options
    from stackqual.domain.reports import Verdict
    from stackqual.services.check import chain_inputs, local_fields, open_chain
    from stackqual.services.local import LocalStacks
    from stackqual.services.progress import gravest_items, progress
    from stackqual_workers.embedded import embedded_workers

    empty_reports(markdown, junit)
    with local_context(home) as context:
        listed = read_pulls(pulls)
        stacks = LocalStacks(context, repo, wanted=pull, name=name, base=base, pull_list=listed)
        chain = chain_inputs(stacks, policy)
        try:
            with embedded_workers(context, local_fields(stacks)) as run:
                ids = open_chain(
                    stacks, chain, run, Rerun(everything=rerun, probe=probe), tuple(start or ())
                )
                documents = follow(lambda: progress(context, ids), context.advanced)
        except KeyboardInterrupt:
            say("Interrupted. Results so far are kept, and the next run goes on from them.")
            raise
        if markdown or junit:
            _export(context, ids[-1], markdown, junit)
        if as_json:
            print(documents[-1].model_dump_json(indent=2, ensure_ascii=True))
        else:
            given = {"--repo": None if repo == Path() else repo, "--name": name, "--base": base}
            given |= {"--policy": policy, "--pulls": pulls, "--home": home}
            source = Source(
                items=partial(gravest_items, context),
                log=lambda _, blob: context.blobs.path(blob),
                given=options(given),
            )
            print_check(console(), source, documents)
    codes = {Verdict.FAIL: FAIL, Verdict.INCONCLUSIVE: INCONCLUSIVE, Verdict.PASS: PASS, None: PASS}
    raise typer.Exit(codes[documents[-1].stack_verdict])


def _export(context: "Context", id: int, markdown: Path | None, junit: Path | None) -> None:
    from stackqual.services import exports

    if markdown:
        markdown.write_bytes(exports.markdown_report(context, id).encode(errors="replace"))
    if junit:
        junit.write_bytes(exports.junit_xml(context, id))


def stack(
    pull: Wanted = None,
    repo: RepoPath = Path(),
    name: Name = None,
    base: Base = None,
    policy: Annotated[Path | None, typer.Option(hidden=True)] = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Resolve, audit and compose a pull's stack. Runs nothing and needs no policy.

    With --pulls and no PULL, does so for every open pull.
    """
    from pydantic_core import to_json

    from stackqual.cli.summary import print_stack
    from stackqual.services.local import LocalStacks

    with local_context(home) as context:
        listed = read_pulls(pulls)
        stacks = LocalStacks(context, repo, wanted=pull, name=name, base=base, pull_list=listed)
        every = listed is not None and pull is None
        wanted = stacks.open_pulls() if every else [stacks.wanted()]
        resolved = []
        for one in wanted:
            try:
                resolved.append(stacks.resolve(one))
            except NotFoundError as error:
                if not every:
                    raise
                complain(f"{one.name} is left out: {error}")
    if as_json:
        print(to_json(resolved if every else resolved[0], indent=2).decode())
    else:
        for resolution in resolved:
            print_stack(console(), resolution)
    if not wanted:
        say("No pull is open.")
    raise typer.Exit(PASS if len(resolved) == len(wanted) else WRONG_USE)


def local_context(home: Path | None, *, served: bool = False) -> "Context":
    """It stays out of a fleet, unless the service's own records were asked for."""
    from stackqual.services.context import Context
    from stackqual.settings import load_settings

    settings = load_settings(home)
    return Context(settings if served else settings.standalone())


def names_a_served_pull(pull: str | None, name: str | None, pulls: str | None) -> bool:
    from stackqual.domain.pulls import pull_number

    return bool(name and pull and not pulls and pull_number(name, pull))


def read_pulls(path: str | None) -> "PullList | None":
    from stackqual.github.pull_list import SIZE_LIMIT
    from stackqual.services.local import PullList

    if path is None:
        return None
    if path == "-":
        return PullList("standard input", sys.stdin.buffer.read(SIZE_LIMIT + 1))
    try:
        with open(path, "rb") as file:
            return PullList(path, file.read(SIZE_LIMIT + 1))
    except OSError as error:
        raise NotFoundError(f"{path} cannot be read: {error.strerror}.") from error
