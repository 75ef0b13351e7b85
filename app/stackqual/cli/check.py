"""``check``, ``stack`` and ``restack``, which work on a clone and need no server."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.options import (
    FAIL,
    INCONCLUSIVE,
    PASS,
    WRONG_USE,
    Base,
    HiddenPolicyPath,
    Home,
    Json,
    JunitPath,
    MarkdownPath,
    PolicyPath,
    PullArgument,
    PullSelection,
    PullsPath,
    RepoName,
    RepoPath,
    branch_names,
    empty_reports,
)
from stackqual.cli.terminal import console, print_error, print_json, print_lines, print_notice
from stackqual.core.errors import NotFoundError
from stackqual.core.text import counted, listed

if TYPE_CHECKING:
    from stackqual.core.document import Qualification
    from stackqual.github.context import ServiceContext
    from stackqual.stacks.restack import Restacked


def check(
    pull: PullArgument = None,
    repo: RepoPath = Path(),
    name: RepoName = None,
    base: Base = None,
    policy: PolicyPath = None,
    pulls: PullsPath = None,
    start: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GATE",
            help="Start this gate even though its `start` key in the policy is `manual` or "
            "`ready`, or a focused gate has failed.",
        ),
    ] = None,
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Run every gate and every failed build one more time.")
    ] = False,
    probe: Annotated[
        bool,
        typer.Option(
            "--probe",
            help="If the pull does not build, search all open pulls for the prerequisites that "
            "it lacks. If it builds, report which of its prerequisites it can build "
            "without.",
        ),
    ] = False,
    as_json: Json = False,
    markdown: MarkdownPath = None,
    junit: JunitPath = None,
    home: Home = None,
) -> None:
    """Qualify a pull and its prerequisites, with no server.

    Only committed changes are judged, and your work tree is never touched. The policy is the
    stackqual.toml of the target branch. A fork's code runs only in the sandbox, unless
    STACKQUAL_SANDBOX is off.

    The exit code is 0 if the whole stack passes, 1 if it fails, 3 if it is inconclusive, and 2 for
    wrong use or an invalid policy.

    Examples:
      # Qualify the current branch and the local branches below it.
      stackqual check
      # Try a policy before you commit it.
      stackqual check my-branch --policy stackqual.toml
      # Qualify a pull on GitHub.
      F=number,title,body,state,isDraft,baseRefName,headRefName,headRefOid
      F=$F,isCrossRepository,mergeCommit,author,comments
      gh pr list --state all --limit 5000 --json $F > pulls.json
      stackqual check 14 --pulls pulls.json --markdown report.md
    """
    from stackqual.cli import summary
    from stackqual.cli.summary import EvidenceSource, follow_progress, print_check
    from stackqual.core.facts import Rerun
    from stackqual.qualifications.local_check import (
        chain_inputs,
        forks_in,
        local_fields,
        open_chain,
    )
    from stackqual.qualifications.progress import check_progress, worst_items
    from stackqual_workers.embedded import embedded_workers
    from stackqual_workers.sandbox.bubblewrap import confinement

    empty_reports(markdown, junit)
    selection = PullSelection(pull, repo, name, base, pulls, policy)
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
                documents = follow_progress(lambda: check_progress(context, ids), context.advanced)
        except KeyboardInterrupt:
            print_notice(
                "Interrupted. The results so far are saved, and the next run continues from them."
            )
            raise
        if markdown or junit:
            _write_reports(context, ids[-1], markdown, junit, selection.options(home))
        if as_json:
            print_json(documents[-1])
        else:
            source = EvidenceSource(
                items=partial(worst_items, context),
                log=lambda _, blob: context.blobs.path(blob),
                excerpt=partial(summary.blob_excerpt, context.blobs),
                pull_options=selection.options(home),
            )
            print_check(console(), source, documents)
    raise typer.Exit(exit_code(documents))


def exit_code(documents: "list[Qualification]") -> int:
    """The exit code for a stack whose top layer is the last document.

    A stack that has no verdict exits 0 only if every layer is out of scope.
    """
    from stackqual.core.reports import State, Verdict

    if (verdict := documents[-1].stack_verdict) is None:
        return PASS if all(one.state is State.OUT_OF_SCOPE for one in documents) else INCONCLUSIVE
    return {Verdict.PASS: PASS, Verdict.FAIL: FAIL, Verdict.INCONCLUSIVE: INCONCLUSIVE}[verdict]


def _write_reports(
    context: "ServiceContext",
    id: int,
    markdown: Path | None,
    junit: Path | None,
    options: list[str],
) -> None:
    from stackqual.qualifications import exports

    if markdown:
        markdown.write_bytes(exports.markdown_report(context, id, options).encode(errors="replace"))
    if junit:
        junit.write_bytes(exports.junit_xml(context, id))


def stack(
    pull: PullArgument = None,
    repo: RepoPath = Path(),
    name: RepoName = None,
    base: Base = None,
    policy: HiddenPolicyPath = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Show a pull's prerequisites and its own change.

    This finds the prerequisites, checks that the branch matches them, and composes the baseline and
    the candidate. It runs no build or gate, and needs no policy. With --pulls and no PULL, it shows
    every open pull.

    There is no verdict, so the exit code is 0 even if the stack has problems. It is 2 if a pull had
    to be left out.

    Examples:
      stackqual stack
      stackqual stack my-branch --base release
      stackqual stack --pulls pulls.json --json
    """
    from stackqual.cli.summary import print_stack

    selection = PullSelection(pull, repo, name, base, pulls, policy)
    with selection.open(home) as context:
        stacks = selection.stacks(context)
        all_open = pulls is not None and pull is None
        selected = stacks.open_pulls() if all_open else [stacks.requested_pull()]
        resolved = []
        for one in selected:
            try:
                resolved.append(stacks.resolve(one))
            except NotFoundError as error:
                if not all_open:
                    raise
                print_error(f"{one.name} is left out: {error}")
    if as_json:
        documents = [one.model_dump(mode="json", exclude={"layers"}) for one in resolved]
        print_json(documents if all_open else documents[0])
    else:
        for resolution in resolved:
            print_stack(console(), resolution)
    if not selected:
        print_notice("No pull is open.")
    raise typer.Exit(PASS if len(resolved) == len(selected) else WRONG_USE)


def restack(
    pull: PullArgument = None,
    others: Annotated[
        list[str] | None,
        typer.Option(
            "--with",
            metavar="PULL",
            autocompletion=branch_names,
            help="Add this pull to the prerequisites.",
        ),
    ] = None,
    repo: RepoPath = Path(),
    name: RepoName = None,
    base: Base = None,
    policy: HiddenPolicyPath = None,
    pulls: PullsPath = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Write a clean branch for a pull, for you to fetch.

    The branch starts from the target, then has the pull's prerequisites in order, and ends with the
    pull's own commits. It includes any prerequisite that the last qualification found to be
    missing. Nothing is pushed.

    The exit code is 3 if no clean branch is possible.

    Examples:
      stackqual restack
      stackqual restack 14 --with 12 --pulls pulls.json
      # Use the service's records instead of a clone.
      stackqual restack 14 --name acme/widgets
    """
    from stackqual.stacks.restack import RestackError, restack_local, restack_served

    selection = PullSelection(pull, repo, name, base, pulls, policy)
    with selection.open(home, allow_service=True) as context:
        try:
            if served := selection.service_pull(context):
                result = restack_served(context, *served, others or (), base)
            else:
                stacks = selection.stacks(context)
                result = restack_local(stacks, [selection.stacks(context, w) for w in others or ()])
        except RestackError as error:
            print_error(str(error))
            raise typer.Exit(INCONCLUSIVE) from error
    if as_json:
        print_json(result)
    else:
        _print_restacked(result)


def _print_restacked(result: "Restacked") -> None:
    under = listed([f"{result.target} at {result.base[:10]}", *result.chain])
    own = counted(len(result.own_commits), "commit")
    lines = [f"{result.pull}: {own} on {under}, head {result.head[:10]}."]
    if result.head == result.old_head:
        lines.append("The branch is already clean, so its head is unchanged.")
    if result.added:
        lines.append(f"Added to the chain: {listed(result.added)}.")
    if result.left_out:
        lines.append(
            f"Left out: {listed(result.left_out)}. If the pull needs one, add it with --with."
        )
    if result.settled_files:
        lines.append(
            f"A commit conflicted in {listed(result.settled_files)}, "
            "so it was given the pull's final content there."
        )
    lines += ["", "Fetch it with:", f"  {result.fetch}"]
    if result.depends_on:
        lines += ["", "In the pull's description, replace the declared prerequisites with:"]
        lines.append(f"  {result.depends_on}")
    print_lines(*lines)
