"""``stackqual doctor``: finds mistakes in the set-up. It never writes to a repository."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal

from sqlalchemy import func, select

from stackqual.admin import deployment
from stackqual.admin.exposure import check_serving, has_sign_in, is_loopback
from stackqual.context import Context
from stackqual.core.errors import GitHubError, MachineFaultError, StackqualError
from stackqual.core.jobs import WorkerRole
from stackqual.core.text import host_of, listed
from stackqual.db.columns import database_now
from stackqual.db.qualifications import SERVICE
from stackqual.db.tables import DeliveryRow, JobRow, NeededJobRow, RepositoryRow
from stackqual.git.program import OLDEST_GIT, GitError, checked_git_version, without_credentials
from stackqual.github.client import GitHub
from stackqual.github.context import ServiceContext
from stackqual.github.payloads import Installation, RepositoryDetails
from stackqual.queue import placement
from stackqual.queue.placement import why_no_worker
from stackqual.settings import Settings, unknown_variables
from stackqual.stacks.policies import read_policy

_CREDENTIALS = ("github_token", "github_app_id", "github_private_key_file")
_GIB = 2**30
_PERMISSIONS = {"checks": "write", "contents": "read", "pull_requests": "write"}
_EVENTS = {
    "pull_request": "Pull requests",
    "push": "Contents",
    "issue_comment": "Issues",
    "pull_request_review": "Pull requests",
    "pull_request_review_comment": "Pull requests",
    "pull_request_review_thread": "Pull requests",
    "merge_group": "Merge queues",
    "repository": "Metadata",
}
"""The events that an App should subscribe to, each with the permission that makes it available.

An App that may write checks gets their events without subscribing.
"""
_ACCEPT = "in the App's settings, then accept the change in its installation."
_SECRET = "STACKQUAL_WEBHOOK_SECRET"
_SHORTEST_SECRET = 16


@dataclass(frozen=True)
class Diagnosis:
    """One line of the doctor's output. A warning means that stackqual works, with limitations."""

    status: Literal["ok", "warning", "problem"]
    subject: str
    message: str
    next_step: str | None = None


def examine(settings: Settings, probe: Callable[[Settings], str | None]) -> Iterator[Diagnosis]:
    """Yields a diagnosis for each part of the set-up, and continues past problems where it can.

    ``probe`` returns the reason why the sandbox is unavailable, or None if it works.
    """
    for name, advice in unknown_variables().items():
        yield _warning("settings", f"{name} is not a setting, and is ignored.", advice)
    yield _check_git()
    has_credentials = any(getattr(settings, name) for name in _CREDENTIALS)
    anonymous = settings.model_copy(update=dict.fromkeys(_CREDENTIALS))
    try:
        if settings.broker_url:
            deployment.check_service(settings)
    except StackqualError as error:
        yield problem("settings", str(error), "Correct that; `serve` refuses to start.")
    with ExitStack() as stack:
        context, rows, last_delivery = None, [], None
        try:
            context = stack.enter_context(ServiceContext(anonymous))
        except (StackqualError, MachineFaultError) as error:
            yield _cannot_open(settings, error)
        else:
            yield _check_home(settings.home)
            yield check_sandbox(settings, probe)
            yield from _check_stores(context)
            yield from _check_processes(context)
            with context.database.read() as session:
                query = select(RepositoryRow).filter_by(local=False).order_by(RepositoryRow.key)
                rows = list(session.scalars(query))
                last_delivery = session.scalar(select(func.max(DeliveryRow.received_at)))
        yield from _check_broker(settings)

        github = None
        try:
            if has_credentials:
                client = stack.enter_context(closing(GitHub(settings)))
                yield from _check_credentials(settings, client)
                github = client
            else:
                yield _warning(
                    "credentials",
                    "None are set, so nothing is reported to GitHub or read from its API.",
                    "Set STACKQUAL_GITHUB_APP_ID and STACKQUAL_GITHUB_PRIVATE_KEY_FILE, or "
                    "STACKQUAL_GITHUB_TOKEN.",
                )
        except (StackqualError, MachineFaultError) as error:
            step = "See docs/reference/github.md for the settings of an App or a token."
            yield problem("credentials", str(error), _advice(error, step))
        yield _check_webhook(settings, github, has_credentials, last_delivery)
        yield check_sign_in(settings)

        if context is None:
            return
        context.github = github
        if not rows:
            yield _warning(
                "repositories", "No repository is registered.", "Run `stackqual repo add`."
            )
        for row in rows:
            if github:
                yield from _check_access(settings, github, row.name)
            yield from _check_fetching(context, row)


def problem(subject: str, message: str, next_step: str) -> Diagnosis:
    return Diagnosis("problem", subject, message, next_step)


def _warning(subject: str, message: str, next_step: str) -> Diagnosis:
    return Diagnosis("warning", subject, message, next_step)


def _ok(subject: str, message: str) -> Diagnosis:
    return Diagnosis("ok", subject, message)


def _cannot_open(settings: Settings, error: Exception) -> Diagnosis:
    if "STACKQUAL_BLOB_URL" in str(error):
        return problem("blob store", str(error), "Correct it, and run this again.")
    if settings.database_url and not isinstance(error.__cause__, OSError):
        return problem("database", str(error), "Check STACKQUAL_DATABASE_URL and the server.")
    return problem("home", str(error), "Set STACKQUAL_HOME to a folder that you can write.")


def _check_git() -> Diagnosis:
    try:
        return _ok("git", f"Version {checked_git_version(Path('/'))}.")
    except GitError as error:
        needed = ".".join(map(str, OLDEST_GIT))
        return problem("git", str(error), f"Put git {needed} or later on PATH.")


def _check_home(folder: Path) -> Diagnosis:
    free = shutil.disk_usage(folder).free
    state = f"{folder} has {free / _GIB:.1f} GiB free."
    if free < _GIB:
        return _warning("home", state, "Make room for builds, or move STACKQUAL_HOME.")
    if folder.stat().st_mode & 0o077:
        message = f"{folder} is open to other users, and contains repositories' code and logs."
        return _warning("home", message, "Restrict it with `chmod 700`.")
    return _ok("home", state)


def check_sandbox(settings: Settings, probe: Callable[[Settings], str | None]) -> Diagnosis:
    consequence = "Only writers' pulls run, and with your own access to this machine."
    if settings.sandbox == "off":
        return _warning("sandbox", f"It is off. {consequence}", "Unset STACKQUAL_SANDBOX.")
    lacking = probe(settings)
    if lacking is None:
        return _ok("sandbox", "A command ran under bubblewrap.")
    message = f"Unavailable: {lacking.rstrip('.')}."
    if lacking.startswith("STACKQUAL_"):
        return problem("sandbox", message, "Correct that setting; `serve` refuses to start.")
    step = "Install bubblewrap and allow it user namespaces; see docs/reference/security.md."
    if settings.sandbox == "required":
        return problem("sandbox", f"{message} It is required, so `serve` refuses to start.", step)
    return _warning("sandbox", f"{message} {consequence}", step)


def _check_stores(context: Context) -> Iterator[Diagnosis]:
    name = context.database.name
    step = "Check STACKQUAL_DATABASE_URL, and run `stackqual migrate`."
    yield _run_check("database", lambda: f"{name}. {deployment.check_database(context)}", step)
    step = "Check STACKQUAL_BLOB_URL, and for S3 the AWS_ variables."
    yield _run_check("blob store", partial(deployment.check_blobs, context), step)


def _check_processes(context: Context) -> Iterator[Diagnosis]:
    """Checks a fleet's scheduler and workers. Without a broker, both are inside ``serve``."""
    if context.settings.broker_url:
        step = "Run `stackqual scheduler` with the home and stores of `serve`."
        yield _run_check("scheduler", partial(deployment.check_scheduler, context), step)
        step = "Run `stackqual worker`; without one, no gate runs."
        yield (found := _run_check("workers", partial(deployment.check_workers, context), step))
        if found.status == "ok":
            yield from _check_waiting_jobs(context)


def _check_waiting_jobs(context: Context) -> Iterator[Diagnosis]:
    asked = select(JobRow.needs).join(NeededJobRow).where(NeededJobRow.run == SERVICE).distinct()
    with context.database.read() as session:
        active = [row for row in placement.answering(session, SERVICE) if not row.draining]
        offers = placement.offers(session, active, WorkerRole.WORKER, database_now(session))
        waiting = session.scalars(asked.where(JobRow.unserved_since.is_not(None))).all()
    for why in sorted({why_no_worker(needs, offers).rstrip(".") for needs in waiting}):
        yield _warning(
            "workers", f"Jobs are waiting because {why}.", "Start a worker that fits them."
        )


def _check_broker(settings: Settings) -> Iterator[Diagnosis]:
    if settings.broker_url:
        step = "Start Redis, or correct STACKQUAL_BROKER_URL. Until then, work starts late."
        yield _run_check("broker", partial(deployment.check_broker, settings), step)


def _run_check(subject: str, check: Callable[[], str], next_step: str) -> Diagnosis:
    try:
        return _ok(subject, check())
    except (StackqualError, MachineFaultError, OSError) as error:
        return problem(subject, str(error), next_step)


def _check_credentials(settings: Settings, github: GitHub) -> Iterator[Diagnosis]:
    """Checks the App or the token. Raises if GitHub does not accept it."""
    kind = "the App" if github.is_app else "a token of"
    yield _ok("credentials", f"{github.api_url} accepts {kind} {github.login()}.")
    for url in (github.api_url, github.web_url):
        if url.startswith("http:") and not is_loopback(host_of(url)):
            yield _warning("credentials", f"Tokens travel to {url} unencrypted.", "Use https.")
            break
    key_file = settings.github_private_key_file
    if key_file and key_file.expanduser().stat().st_mode & 0o004:
        yield _warning(
            "credentials", f"Every user can read {key_file}.", "Restrict it with `chmod 600`."
        )


def _advice(error: Exception, if_refused: str) -> str:
    """Returns the next step. An outage or a rate limit is no reason to change the credentials."""
    if isinstance(error, GitHubError):
        if error.wait:
            return f"Try again in {error.wait:.0f} s, when the rate limit allows."
        if error.status is None or error.status >= 500:
            return "Check STACKQUAL_GITHUB_URL, the network and GitHub's status, and try again."
    return if_refused


def _check_webhook(
    settings: Settings, github: GitHub | None, polls: bool, last_delivery: datetime | None
) -> Diagnosis:
    if settings.webhook_secret is None:
        if not polls:
            message = f"With neither {_SECRET} nor credentials, `serve` learns of no pulls."
            return problem("webhook", message, "Set either or both. `check` needs neither.")
        message = (
            f"{_SECRET} is not set, so webhooks are refused. Polling alone works, and notices a "
            f"change after up to {settings.poll_seconds:g} s."
        )
        return _warning(
            "webhook",
            message,
            "If GitHub can reach this machine, set the same secret here and on GitHub.",
        )
    where = f"{(settings.public_url or 'https://HOST').rstrip('/')}/webhooks/github"
    status = _last_status(github)
    if status == 401:
        message = "GitHub's last delivery was answered 401: the secrets differ."
        return problem("webhook", message, f"Give the App's webhook the value of {_SECRET}.")
    if status is not None and not 200 <= status < 300:
        message = f"GitHub's last delivery got {f'the status {status}' if status else 'no answer'}."
        return _warning("webhook", message, f"Run `stackqual serve`; point the webhook at {where}.")
    if len(settings.webhook_secret.get_secret_value()) < _SHORTEST_SECRET:
        message = f"{_SECRET} is short enough to guess."
        return _warning("webhook", message, "Make one with `openssl rand -hex 32`.")
    if last_delivery is None:
        message = f"{_SECRET} is set, but no delivery signed with it has arrived yet."
        return _warning("webhook", message, f"Point a webhook with that secret at {where}.")
    return _ok(
        "webhook", f"The last signed delivery arrived at {last_delivery:%Y-%m-%d %H:%M} UTC."
    )


def _last_status(github: GitHub | None) -> int | None:
    """Asks GitHub how its last delivery was answered. A wrong signature leaves no trace here."""
    if github and github.app:
        with suppress(GitHubError):  # An App that has no webhook gets an error here.
            return github.app.last_delivery_status()
    return None


def check_sign_in(settings: Settings) -> Diagnosis:
    try:
        check_serving(settings, "127.0.0.1")
    except StackqualError as error:
        return problem(
            "sign-in", str(error), "See docs/reference/security.md; `serve` refuses to start."
        )
    url = settings.public_url
    if not (url and has_sign_in(settings)):
        return _ok("sign-in", "Not set up: `serve` listens on loopback and prints a one-time link.")
    if url.startswith("http:") and not is_loopback(host_of(url)):
        message = f"Sessions travel to {url} unencrypted."
        return _warning("sign-in", message, "Serve it over https, and change STACKQUAL_PUBLIC_URL.")
    return _ok("sign-in", f"Set up for {url}. Only signing in there tests the client secret.")


def _check_access(settings: Settings, github: GitHub, name: str) -> Iterator[Diagnosis]:
    """Checks what the credentials may do in a registered repository."""
    try:
        if github.app:
            installation = github.app.installation(name)
            yield from _check_installation(name, installation, settings.webhook_secret is not None)
        found = github.repository(name)
        if not github.app:
            yield _check_token(github, name, found)
        if found.full_name.lower() != name.lower():
            message = f"It is now called {found.full_name}, so its webhooks are ignored."
            yield problem(name, message, "Register that name with `stackqual repo add`.")
    except GitHubError as error:
        step = "Install the App there" if github.app else "Give the token access to it"
        yield problem(name, str(error), _advice(error, f"{step}, or correct the name."))


def _check_installation(
    name: str, installation: Installation, has_webhook: bool
) -> Iterator[Diagnosis]:
    lacking = [
        f"{permission.replace('_', ' ').capitalize()} ({level})"
        for permission, level in _PERMISSIONS.items()
        if installation.permissions.get(permission) not in (level, "write")
    ]
    if installation.suspended_at:
        yield problem(name, "The App's installation is suspended.", "Ask an owner to resume it.")
    elif lacking:
        yield problem(name, f"The App lacks {listed(lacking)}.", f"Grant that {_ACCEPT}")
    else:
        yield _ok(name, "The App is installed with the permissions that it needs.")
    if has_webhook and (
        unsubscribed := [event for event in _EVENTS if event not in installation.events]
    ):
        offering = listed(dict.fromkeys(_EVENTS[event] for event in unsubscribed))
        message = f"The App is not sent {listed(unsubscribed)}, so only polling notices them."
        yield _warning(name, message, f"Grant read access to {offering} and subscribe {_ACCEPT}")


def _check_token(github: GitHub, name: str, repository: RepositoryDetails) -> Diagnosis:
    login, scopes = github.user()
    if not repository.can_push:
        message = f"{login} cannot write to it, and so cannot set commit statuses."
        return problem(name, message, f"Give {login} write access.")
    enough = ["repo"] if repository.private else ["public_repo", "repo"]
    if scopes is not None and not set(enough) & set(scopes):
        return problem(name, f"The token lacks the scope {enough[0]}.", "Add it to the token.")
    github.check_read_access(name, repository.default_branch)
    if scopes is None:
        message = "The token can read it. GitHub does not show what a fine-grained token may write."
        return _warning(name, message, "Check that it may write Commit statuses and Pull requests.")
    return _ok(name, "The token can set commit statuses and comment.")


def _check_fetching(context: Context, row: RepositoryRow) -> Iterator[Diagnosis]:
    try:
        context.mirror(row.name).default_branch(row.url)
    except (StackqualError, MachineFaultError, OSError) as error:
        step = "Check the credentials, or change the URL with `stackqual repo add`."
        yield problem(row.name, str(error), step)
    else:
        yield _ok(row.name, f"git can read {without_credentials(row.url)}.")
    if row.policy_path and (mistake := read_policy(row.policy_path).error):
        yield problem(row.name, mistake, "Correct the policy, or register another.")
