"""The commands for the service's operator.

They are ``repo``, ``token``, ``gc``, ``backup``, ``restore``, ``audit`` and ``doctor``.
"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from stackqual.cli.options import (
    FAIL,
    LOOPBACK,
    PASS,
    PORT,
    Home,
    Json,
    PolicyPath,
    command_settings,
    open_context,
)
from stackqual.cli.terminal import (
    Trimmed,
    console,
    plain,
    print_json,
    print_lines,
    print_notice,
    print_table,
)
from stackqual.core.errors import StackqualError
from stackqual.core.roles import Role
from stackqual.core.text import counted, listed

if TYPE_CHECKING:
    from stackqual.admin.backup import BackupManifest
    from stackqual.admin.doctor import Diagnosis
    from stackqual.admin.repositories import RegisteredRepository


SharedRepository = Annotated[
    str, typer.Argument(metavar="OWNER/NAME", help="The private repository whose code is shared.")
]
ReaderRepository = Annotated[
    str,
    typer.Option(
        "--reader", metavar="OWNER/NAME", help="The repository whose pulls use that code."
    ),
]

REPO_HELP = """Register, list and share the repositories that the service follows.

Examples:
  stackqual repo add acme/widgets --url https://github.com/acme/widgets
  stackqual repo list
"""


TOKEN_HELP = """Create, list and revoke tokens for the API and workers.

Examples:
  stackqual token create ci --role viewer
  stackqual token revoke ci
"""

_DIAGNOSIS_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def add_repository(
    name: Annotated[
        str, typer.Argument(metavar="OWNER/NAME", help="The repository's name on GitHub.")
    ],
    url: Annotated[
        str, typer.Option(metavar="GIT_URL", help="The URL or path to fetch the repository from.")
    ],
    policy: PolicyPath = None,
    private: Annotated[
        bool | None,
        typer.Option(
            "--private/--public",
            help="--private hides the repository from users who cannot read it, even if GitHub "
            "reports it as public. --public undoes that.",
        ),
    ] = None,
    home: Home = None,
) -> None:
    """Register a repository, or change its URL and policy.

    Examples:
      stackqual repo add acme/widgets --url https://github.com/acme/widgets
      # Use a policy that is stored outside the repository.
      stackqual repo add acme/tools --url /srv/tools.git --policy tools.toml
    """
    from stackqual.admin.repositories import register

    with open_context(home) as context:
        row = register(context, name, url, policy, private=private)
    print_notice(f"Registered {row.name}; its default branch is {row.default_branch}.")
    if row.private:
        print_notice("It is private: only users who can read it can see its pages, API and logs.")
    if context.github:
        print_notice(
            "`stackqual serve` now follows its pulls; `stackqual doctor` checks the set-up."
        )
    else:
        print_notice(
            "Send its pull_request and push webhooks to /webhooks/github on `stackqual serve`."
        )


def list_repositories(as_json: Json = False, home: Home = None) -> None:
    """List the registered repositories.

    Examples:
      stackqual repo list
      stackqual repo list --json
    """
    from stackqual.admin.repositories import list_registered

    with open_context(home) as context:
        found = list_registered(context)
    if as_json:
        print_json({"items": found})
        return
    rows = [
        (r.name, r.url, r.default_branch, _privacy(r), r.policy or "from the target") for r in found
    ]
    headings = "Name", "URL", "Default branch", "Private", "Policy"
    print_table(headings, rows, "No repository is registered; add one with `stackqual repo add`.")


def share_repository(name: SharedRepository, reader: ReaderRepository, home: Home = None) -> None:
    """Let one repository's pulls use a private repository's code.

    Everyone who can read those pulls can then see that code in logs, outputs and checks.

    Examples:
      stackqual repo share acme/gears --reader acme/widgets
    """
    from stackqual.admin import repositories

    with open_context(home) as context:
        repositories.share(context, name, reader)
    print_notice(f"Everyone who can read {reader} may now see the code of {name}.")


def unshare_repository(name: SharedRepository, reader: ReaderRepository, home: Home = None) -> None:
    """Stop sharing a private repository's code.

    This undoes `repo share`, and also applies to earlier qualifications.

    Examples:
      stackqual repo unshare acme/gears --reader acme/widgets
    """
    from stackqual.admin import repositories

    with open_context(home) as context:
        repositories.unshare(context, name, reader)
    print_notice(f"{name} is no longer shared with {reader}.")


def _privacy(repository: "RegisteredRepository") -> str:
    if not repository.private:
        return "no"
    return f"yes; may read {', '.join(repository.may_read)}" if repository.may_read else "yes"


def create_token(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="A name for the token, such as the person or job that uses it."
        ),
    ],
    role: Annotated[
        Role | None,
        typer.Option(
            "--role",
            metavar="ROLE",
            case_sensitive=False,
            help=f"The token's role: {listed(Role, last='or')}.",
        ),
    ] = None,
    scope: Annotated[
        str | None,
        typer.Option(metavar="OWNER/NAME", help="Give the token its role in this repository only."),
    ] = None,
    gate: Annotated[
        list[str] | None,
        typer.Option(
            "--gate",
            metavar="GATE",
            help="For a lab's token, instead of --role: the external gate whose results the "
            "token may post. The token also has read access.",
        ),
    ] = None,
    expires: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="When the token stops working: a span such as 30m, 12h, 90d or 4w, or an ISO "
            "date or time such as 2030-01-31, in UTC unless it names a zone. By default, "
            "the token never expires.",
        ),
    ] = None,
    home: Home = None,
) -> None:
    """Create a bearer token and print it.

    The token is the only thing on standard output, and it cannot be shown again.

    Examples:
      stackqual token create ci --role viewer --scope acme/widgets --expires 90d
      stackqual token create gpu-1 --role worker
      stackqual token create lab --gate hardware --scope acme/widgets
    """
    from stackqual.admin import access

    if role is None and not gate:
        raise StackqualError(f"Give --role {'|'.join(Role)}, or --gate NAME for a lab.")
    until = None if expires is None else access.parse_expiry(expires)
    with open_context(home) as context:
        print(access.create_token(context, name, role or Role.VIEWER, scope, gate or (), until))


def list_tokens(as_json: Json = False, home: Home = None) -> None:
    """List the tokens, with their roles, scopes and expiry times.

    Examples:
      stackqual token list
      stackqual token list --json
    """
    from stackqual.admin import access

    with open_context(home) as context:
        tokens = access.list_tokens(context)
    if as_json:
        fields = [
            {
                "name": t.name,
                "role": t.role,
                "scope": t.repo,
                "gates": t.gates or [],
                "created_at": t.created_at,
                "expires_at": t.expires_at,
                "state": t.state,
            }
            for t in tokens
        ]
        print_json({"items": fields})
        return
    rows = [
        (
            *(t.name, t.role, t.repo or "all", f"{t.created_at:%Y-%m-%d %H:%M}"),
            f"{t.expires_at:%Y-%m-%d %H:%M}" if t.expires_at else "never",
            *(t.state, " ".join(t.gates or ())),
        )
        for t in tokens
    ]
    headings = "Name", "Role", "Scope", "Created (UTC)", "Expires", "State", "Gates"
    print_table(headings, rows, "There are no tokens.")


def revoke_token(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The token's name, as `token list` shows it.")
    ],
    home: Home = None,
) -> None:
    """Revoke a token, so that it stops working at once.

    Examples:
      stackqual token revoke ci
    """
    from stackqual.admin import access

    with open_context(home) as context:
        access.revoke_token(context, name)
    print_notice(f"Revoked {name}.")


def resume_tokens(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME", help="The names of one or more tokens.")
    ],
    home: Home = None,
) -> None:
    """Reactivate tokens that `restore` suspended.

    Do not name a token that was revoked after the backup was made, even if a new token then took
    its name. That would make the revoked token work again.

    Examples:
      stackqual token resume ci gpu-1
    """
    from stackqual.admin import access

    with open_context(home) as context:
        access.resume_tokens(context, names)
    print_notice(f"Resumed {listed(names, len(names))}.")


def print_sign_in_link(
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="The service's address. The default is STACKQUAL_PUBLIC_URL, or else "
            f"http://{LOOPBACK}:{PORT}.",
        ),
    ] = None,
    home: Home = None,
) -> None:
    """Print a one-time link that signs a browser in as the operator.

    Examples:
      stackqual token link
      stackqual token link --url http://127.0.0.1:8080
    """
    from stackqual.admin.access import operator_link
    from stackqual.settings import origin

    if url and origin(url) is None:
        raise StackqualError("--url must be an address such as https://stackqual.example.com.")
    with open_context(home) as context:
        url = url or context.settings.public_url or f"http://{LOOPBACK}:{PORT}"
        print(operator_link(context, url))


def gc(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be removed, but remove nothing.")
    ] = False,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Remove old history, old caches and unneeded evidence.

    STACKQUAL_RETENTION_DAYS sets how long history is kept, and STACKQUAL_OUTPUTS_GB how much space
    stored outputs may take. You can run this while the service is running.

    Examples:
      stackqual gc --dry-run
      STACKQUAL_RETENTION_DAYS=30 stackqual gc
    """
    from stackqual.admin.retention import collect

    with open_context(home) as context:
        found = collect(context, dry_run=dry_run, waiting=_say_waiting)
    if as_json:
        print_json({"dry_run": dry_run, **asdict(found)})
        return
    counts = {
        counted(found.qualifications, "qualification"): found.qualifications,
        counted(found.observations, "observation"): found.observations,
        f"{found.deliveries:,} deliver{'y' if found.deliveries == 1 else 'ies'}": found.deliveries,
        counted(found.timings, "timing"): found.timings,
        counted(found.sessions, "expired sign-in"): found.sessions,
        f"{counted(found.blobs, 'blob')} ({decimal(found.blob_bytes)})": found.blobs,
        counted(found.output_requests, "request") + " for outputs": found.output_requests,
        f"{decimal(found.cache_bytes)} of build caches": found.cache_bytes,
    }
    if (removed := listed(filter(counts.get, counts))) or not found.outputs:
        print_lines(f"{'Would remove' if dry_run else 'Removed'} {removed or 'nothing'}.")
    if found.outputs:
        print_lines(
            f"{'Would remove' if dry_run else 'Removed'} {counted(found.outputs, 'stored output')} "
            f"({decimal(found.output_bytes)}), to stay within {context.settings.outputs_gb:g} GB "
            "(STACKQUAL_OUTPUTS_GB). A worker makes them again on request."
        )
    if found.recent_blobs:
        print_lines(
            f"Left for a later run: {counted(found.recent_blobs, 'unused blob')}, stored in the "
            "last hour or while a job has been running."
        )
    if found.postponed:
        print_lines("Observations are left for a later run, until interrupted work has resumed.")
    days = context.settings.retention_days
    print_lines(f"History is kept for {days:g} day{'s' * (days != 1)} (STACKQUAL_RETENTION_DAYS).")


def create_backup(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", help="The folder to write the backup to. It must be new or empty."
        ),
    ],
    home: Home = None,
) -> None:
    """Back up the database, git mirrors and blobs to a folder.

    You can run this while the service is running.

    Examples:
      stackqual backup /backups/monday
    """
    from stackqual.admin.backup import back_up

    with open_context(home) as context:
        contents = back_up(context, folder, _say_waiting)
    print_lines(f"Backed up {_backup_contents(contents)} from {context.database.name} to {folder}.")


def restore_backup(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A folder that `stackqual backup` wrote.")
    ],
    home: Home = None,
) -> None:
    """Restore a backup into an empty home folder and database.

    Everyone is signed out. The restored tokens are suspended until you run `stackqual token
    resume`.

    Examples:
      stackqual restore /backups/monday --home /var/lib/stackqual
    """
    from stackqual.admin import access
    from stackqual.admin.backup import restore
    from stackqual.github.context import ServiceContext

    settings = command_settings(home)
    contents = restore(settings, folder)
    print_lines(
        f"Restored {_backup_contents(contents)}, as of {contents.made_at:%Y-%m-%d %H:%M} UTC."
    )
    print_lines("Work that was running resumes when the service starts.")
    with ServiceContext(settings) as context:
        names = [token.name for token in access.list_tokens(context) if token.state == "suspended"]
    if names:
        print_lines(
            "These tokens are suspended, since they may have been revoked after the backup: "
            f"{listed(names, len(names))}. "
            "Run `stackqual token resume NAME` for each one that should still work."
        )
    if settings.database_url:
        print_lines("Before a fleet's workers start, run `stackqual migrate --worker-role NAME`.")


def _backup_contents(contents: "BackupManifest") -> str:
    counts = {"row": contents.rows, "mirror": len(contents.mirrors), "blob": contents.blobs}
    return listed(counted(number, noun) for noun, number in counts.items())


def _say_waiting() -> None:
    print_notice("Waiting for another gc, backup or restore to finish.")


def audit(
    name: Annotated[
        str | None,
        typer.Argument(metavar="OWNER/NAME", help="Show only this repository's entries."),
    ] = None,
    page: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=2**31, help="The page to show. A page has 50 entries."
        ),
    ] = 1,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Show the audit log of who did what, newest first.

    Examples:
      stackqual audit
      stackqual audit acme/widgets --page 2 --json
    """
    from stackqual.admin.monitoring import list_audit_entries
    from stackqual.db.paging import Window

    with open_context(home) as context:
        found = list_audit_entries(context, name, Window(page))
    if as_json:
        print_json(found)
        return
    rows = [
        (f"{e.created_at:%Y-%m-%d %H:%M:%S}", e.by, e.action, e.subject, e.detail)
        for e in found.items
    ]
    print_table(("When (UTC)", "Who", "Action", "Subject", "Detail"), rows, "No entries.")
    if found.pages > 1:
        print_notice(f"Page {page:,} of {found.pages:,}. Use --page to see another.")


def doctor(as_json: Json = False, home: Home = None) -> None:
    """Check the service's set-up, and explain how to fix problems.

    This checks the settings, this machine, the database and other stores, a fleet's processes,
    access to GitHub, and sign-in. It posts nothing to GitHub.

    The exit code is 1 if there is a problem, and otherwise 0, even with warnings.

    Examples:
      stackqual doctor
      stackqual doctor --json
    """
    from stackqual.admin.doctor import examine, problem
    from stackqual.settings import load_settings
    from stackqual_workers.sandbox.bubblewrap import why_sandbox_is_unavailable

    try:
        settings = load_settings(home)
    except StackqualError as error:
        diagnoses = [problem("settings", str(error), "Correct the setting, and run this again.")]
    else:
        diagnoses = list(examine(settings, why_sandbox_is_unavailable))
    is_healthy = all(one.status != "problem" for one in diagnoses)
    if as_json:
        print_json({"ok": is_healthy, "diagnoses": diagnoses})
    else:
        _print_diagnoses(diagnoses)
    raise typer.Exit(PASS if is_healthy else FAIL)


def _print_diagnoses(diagnoses: list["Diagnosis"]) -> None:
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    table.add_column(overflow="fold")
    for one in diagnoses:
        text = plain(one.message)
        if one.next_step:
            text += plain(f"\nNext: {one.next_step}", "bold")
        table.add_row(plain(one.status, _DIAGNOSIS_STYLES[one.status]), plain(one.subject), text)
    console().print(Trimmed(table))
