"""``check``: a pull's verdict from a clone, with no server."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.options import (
    FAIL,
    INCONCLUSIVE,
    PASS,
    Base,
    Home,
    Json,
    JunitPath,
    MarkdownPath,
    Name,
    PolicyPath,
    PullsPath,
    RepoPath,
    Wanted,
    empty_reports,
)
from stackqual.cli.selection import Selection
from stackqual.cli.terminal import console, print_json, say

if TYPE_CHECKING:
    from stackqual.domain.document import Qualification
    from stackqual.services.context import Context


def check(
    pull: Wanted = None,
    repo: RepoPath = Path(),
    name: Name = None,
    base: Base = None,
    policy: PolicyPath = None,
    pulls: PullsPath = None,
    start: Annotated[
        list[str] | None,
        typer.Option(metavar="GATE", help="Start a `manual` or `ready` gate."),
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
    """Qualify a pull and its prerequisites, with no server.

    It judges what is committed, by the stackqual.toml of the target branch, and never touches your
    work tree. Exits 0 if the whole stack passes, 1 if it fails, 3 if it is inconclusive, and 2 on
    wrong use or an invalid policy. A fork's code runs only in the sandbox, unless
    STACKQUAL_SANDBOX is off.

    Examples:
      # The current branch, and the local branches below it.
      stackqual check
      # Try a policy before you commit it.
      stackqual check my-branch --policy stackqual.toml
      # A pull on GitHub.
      F=number,title,body,state,isDraft,baseRefName,headRefName,headRefOid
      F=$F,isCrossRepository,mergeCommit,author,comments
      gh pr list --state all --limit 5000 --json $F > pulls.json
      stackqual check 14 --pulls pulls.json --markdown report.md
    """
    from stackqual.cli import excerpts
    from stackqual.cli.progress import follow
    from stackqual.cli.summary import Source, print_check
    from stackqual.domain.facts import Rerun
    from stackqual.domain.pasting import options
    from stackqual.services.judging.progress import gravest_items, progress
    from stackqual.services.local_commands.check import chain_inputs, local_fields, open_chain
    from stackqual.services.local_commands.forks import forks_in
    from stackqual_workers.embedded import embedded_workers
    from stackqual_workers.sandbox import confinement

    empty_reports(markdown, junit)
    selection = Selection(pull, repo, name, base, pulls, policy)
    with selection.open(home) as context:
        stacks = selection.stacks(context)
        chain = chain_inputs(stacks, policy)
        confined = confinement(context.settings, forks_in(stacks, chain[-1].stack))
        fields = local_fields(stacks, forks=confined.sandboxed or context.settings.sandbox == "off")
        try:
            with embedded_workers(context, fields, confined) as run:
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
            print_json(documents[-1])
        else:
            given = {"--repo": None if repo == Path() else repo, "--name": name, "--base": base}
            given |= {"--policy": policy, "--pulls": pulls, "--home": home}
            source = Source(
                items=partial(gravest_items, context),
                log=lambda _, blob: context.blobs.path(blob),
                excerpt=partial(excerpts.of_blob, context.blobs),
                given=options(given),
            )
            print_check(console(), source, documents)
    raise typer.Exit(exit_code(documents))


def exit_code(documents: "list[Qualification]") -> int:
    """With no verdict, only a stack that is out of scope from top to bottom blocks nothing."""
    from stackqual.domain.reports import State, Verdict

    if (verdict := documents[-1].stack_verdict) is None:
        return PASS if all(one.state is State.OUT_OF_SCOPE for one in documents) else INCONCLUSIVE
    return {Verdict.PASS: PASS, Verdict.FAIL: FAIL, Verdict.INCONCLUSIVE: INCONCLUSIVE}[verdict]


def _export(context: "Context", id: int, markdown: Path | None, junit: Path | None) -> None:
    from stackqual.services.judging import exports

    if markdown:
        markdown.write_bytes(exports.markdown_report(context, id).encode(errors="replace"))
    if junit:
        junit.write_bytes(exports.junit_xml(context, id))
