"""``repo``: the repositories that the service follows."""

from typing import TYPE_CHECKING, Annotated

import typer

from stackqual.cli.options import Home, Json, PolicyPath
from stackqual.cli.startup import open_context
from stackqual.cli.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from stackqual.services.registered import Registered

Shared = Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The private repository.")]
Reader = Annotated[
    str, typer.Option("--reader", metavar="OWNER/NAME", help="The one whose pulls use its code.")
]

HELP = """Register repositories with the service.

Examples:
  stackqual repo add acme/widgets --url https://github.com/acme/widgets
  stackqual repo list
"""


def add(
    name: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="Its name on GitHub.")],
    url: Annotated[str, typer.Option(metavar="GIT_URL", help="Where to fetch it from.")],
    policy: PolicyPath = None,
    private: Annotated[
        bool | None,
        typer.Option(
            "--private/--public",
            help="Close it to those who cannot read it, whatever GitHub says; or undo that.",
        ),
    ] = None,
    home: Home = None,
) -> None:
    """Register a repository, or change its URL and policy.

    Examples:
      stackqual repo add acme/widgets --url https://github.com/acme/widgets
      # Judge it by a policy that is kept outside it.
      stackqual repo add acme/tools --url /srv/tools.git --policy tools.toml
    """
    from stackqual.services.registration import register

    with open_context(home) as context:
        row = register(context, name, url, policy, private=private)
    say(f"Registered {row.name}; its default branch is {row.default_branch}.")
    if row.private:
        say("It is private: only those who may read it see its pages, API and logs.")
    if context.github:
        say("`stackqual serve` now follows its pulls; `stackqual doctor` checks the set-up.")
    else:
        say("Send its pull_request and push webhooks to /webhooks/github on `stackqual serve`.")


def list_(as_json: Json = False, home: Home = None) -> None:
    """Show the registered repositories.

    Examples:
      stackqual repo list
      stackqual repo list --json
    """
    from stackqual.services.registered import registered

    with open_context(home) as context:
        found = registered(context)
    if as_json:
        print_json({"items": found})
        return
    rows = [
        (r.name, r.url, r.default_branch, _privacy(r), r.policy or "the target's") for r in found
    ]
    headings = "Name", "URL", "Default branch", "Private", "Policy"
    print_table(headings, rows, "No repository is registered; add one with `stackqual repo add`.")


def share(name: Shared, reader: Reader, home: Home = None) -> None:
    """Let one private repository's pulls use another's code.

    Everyone who can read those pulls can then see that code, in logs, outputs and checks.

    Examples:
      stackqual repo share acme/gears --reader acme/widgets
    """
    from stackqual.services.security import sharing

    with open_context(home) as context:
        sharing.share(context, name, reader)
    say(f"Everyone who can read {reader} may now see the code of {name}.")


def unshare(name: Shared, reader: Reader, home: Home = None) -> None:
    """Undo `repo share`, for earlier qualifications too.

    Examples:
      stackqual repo unshare acme/gears --reader acme/widgets
    """
    from stackqual.services.security import sharing

    with open_context(home) as context:
        sharing.unshare(context, name, reader)
    say(f"{name} is no longer shared with {reader}.")


def _privacy(repository: "Registered") -> str:
    if not repository.private:
        return "no"
    return f"yes; may read {', '.join(repository.may_read)}" if repository.may_read else "yes"
