"""``stackqual status``, which asks a running service for a pull's verdict."""

import re
import time
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from stackqual.cli.options import (
    Json,
    JunitPath,
    MarkdownPath,
    RepoName,
    UnusedHome,
    empty_reports,
    warn_of_unknown_variables,
)
from stackqual.cli.terminal import console, print_json, print_notice
from stackqual.core.errors import NotFoundError, StackqualError

_DEFAULT_TIMEOUT = 3600
_NUMBER = r"0*(?P<number>[1-9]\d{0,8})"
_NAMED = re.compile(rf"(?:(?P<repo>[^/#]+/[^/#]+)?#)?{_NUMBER}", re.ASCII)
_ADDRESS = re.compile(
    rf"(?P<service>https?://[^?#]+?)/(?P<repo>[^/?#]+/[^/?#]+)/pull/{_NUMBER}(?:[/?#].*)?", re.ASCII
)


def status(
    pull: Annotated[
        str,
        typer.Argument(
            metavar="PULL",
            help="The pull's number, OWNER/NAME#N, or its address on GitHub or the dashboard.",
        ),
    ],
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", envvar="STACKQUAL_URL", help="The service's address."),
    ] = None,
    name: RepoName = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the stack's verdict.")] = False,
    timeout: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=10**7,
            help=f"How long to wait. The default is {_DEFAULT_TIMEOUT}. This implies --wait.",
        ),
    ] = None,
    head: Annotated[
        str | None, typer.Option(metavar="SHA", help="Accept a verdict only for this commit.")
    ] = None,
    as_json: Json = False,
    markdown: MarkdownPath = None,
    junit: JunitPath = None,
    home: UnusedHome = None,
) -> None:
    """Ask a running service for a pull's verdict.

    This also lists anything that blocks the pull from merging. For a private repository, set
    STACKQUAL_TOKEN.

    The exit code is 0 if the whole stack passes, 1 if it fails, and 2 for wrong use. It is 3 if the
    verdict is inconclusive, unfinished or out of date, or if the service cannot be reached.

    Examples:
      stackqual status 14 --url https://stackqual.example.com
      # After a push, wait for the verdict of exactly that commit.
      stackqual status 14 --wait --head "$(git rev-parse HEAD)"
    """
    from stackqual.cli import summary
    from stackqual.cli.remote import ApiClient, wait_for_stack, worst_items
    from stackqual.cli.summary import EvidenceSource, print_check
    from stackqual.core.merge_blockers import readiness_sentence

    empty_reports(markdown, junit)
    warn_of_unknown_variables()
    if head is not None and not re.fullmatch(r"[0-9a-fA-F]{7,64}", head):
        raise StackqualError(f"--head takes a commit's id, as from `git rev-parse`, not {head!r}.")
    full_name, service = _pull_and_service(pull, name, url)
    seconds = timeout if timeout is not None else _DEFAULT_TIMEOUT * wait
    with ApiClient(service, with_token=bool(url), deadline=time.monotonic() + seconds) as remote:
        try:
            stack = wait_for_stack(remote, full_name, head and head.lower())
        except NotFoundError as error:
            hint = " A private repository needs STACKQUAL_TOKEN, and --url or STACKQUAL_URL."
            raise NotFoundError(f"{error}{'' if remote.has_token else hint}") from error
        top = stack.top
        if head and not top.head.startswith(head.lower()):
            raise StackqualError(f"{remote.url} answered for another head; it may be too old.")
        for path, export in ((markdown, "report.md"), (junit, "junit.xml")):
            if path and top.id:
                path.write_bytes(remote.get(f"/qualifications/{top.id}/{export}"))
            elif path:
                print_notice(f"{path} is left empty, since the pull has no qualification yet.")
        why_unsettled = stack.why_unsettled
        if why_unsettled and seconds and not remote.seconds_left:
            why_unsettled += f" Gave up after {seconds:,} s."
        if as_json:
            print_json(top)
            if why_unsettled:
                print_notice(why_unsettled)
        else:
            pages = f"{remote.url}/qualifications"
            source = EvidenceSource(
                items=partial(worst_items, remote),
                log=lambda id, blob: f"{pages}/{id}/logs/{blob}",
                excerpt=partial(summary.service_excerpt, remote),
                gate=lambda id, gate: f"{pages}/{id}/gates/{quote(gate, safe='')}",
            )
            readiness = readiness_sentence(top.merge_blockers)
            print_check(console(), source, [*stack.below, top], why_unsettled, readiness)
    raise typer.Exit(stack.exit_code)


def _pull_and_service(word: str, name: str | None, url: str | None) -> tuple[str, str]:
    """Return the pull's name and the service to ask. ``url`` wins over a pull's address."""
    from stackqual.core.pulls import check_repo_name, pull_name
    from stackqual.core.text import host_of

    if not (found := _NAMED.fullmatch(word) or _ADDRESS.fullmatch(word)):
        raise StackqualError(
            f"{word!r} does not name a pull; give its number, OWNER/NAME#N or its address."
        )
    if name and found["repo"] and name.lower() != found["repo"].lower():
        raise StackqualError(f"The pull is in {found['repo']}, but --name says {name}.")
    service = url or found.groupdict().get("service")
    if not service or (not url and host_of(service).removeprefix("www.") == "github.com"):
        raise StackqualError("Say where the service is, with --url or STACKQUAL_URL.")
    repo = check_repo_name(found["repo"] or name or _name_of_origin())
    return pull_name(repo, int(found["number"])), service


def _name_of_origin() -> str:
    from stackqual.git.remote import hosted_name

    if name := hosted_name(Path()):
        return name
    raise StackqualError("No `origin` here names the repository; give it as --name OWNER/NAME.")
