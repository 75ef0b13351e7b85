"""What the credentials may do in a registered repository, and whether git can fetch it."""

from collections.abc import Iterator, Mapping
from typing import Any

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.wording import listed
from stackqual.git.program import without_credentials
from stackqual.github.client import GitHub, GitHubError
from stackqual.services.context import Context
from stackqual.services.doctor.credentials import advice
from stackqual.services.doctor.diagnoses import Diagnosis, ok, problem, warning
from stackqual.services.judging.policies import read_policy
from stackqual.settings import Settings
from stackqual.store.tables import RepositoryRow

PERMISSIONS = {"checks": "write", "contents": "read", "pull_requests": "write"}
EVENTS = {
    "pull_request": "Pull requests",
    "push": "Contents",
    "issue_comment": "Issues",
    "pull_request_review": "Pull requests",
    "pull_request_review_comment": "Pull requests",
    "pull_request_review_thread": "Pull requests",
    "merge_group": "Merge queues",
    "repository": "Metadata",
}
"""Each with the permission that offers it. Who may write checks gets their events unasked."""
_ACCEPT = "in the App's settings, then accept the change in its installation."


def access(settings: Settings, github: GitHub, name: str) -> Iterator[Diagnosis]:
    try:
        if github.app:
            installation = github.app.installation(name)
            yield from _installation(name, installation, settings.webhook_secret is not None)
        found = github.get(name)
        if not github.app:
            yield _token(github, name, found)
        if found["full_name"].lower() != name.lower():
            message = f"It is now called {found['full_name']}, so its webhooks are ignored."
            yield problem(name, message, "Register that name with `stackqual repo add`.")
    except GitHubError as error:
        step = "Install the App there" if github.app else "Give the token access to it"
        yield problem(name, str(error), advice(error, f"{step}, or correct the name."))


def _installation(name: str, installation: Mapping[str, Any], hooked: bool) -> Iterator[Diagnosis]:
    granted = installation["permissions"]
    lacking = [
        f"{permission.replace('_', ' ').capitalize()} ({level})"
        for permission, level in PERMISSIONS.items()
        if granted.get(permission) not in (level, "write")
    ]
    if installation.get("suspended_at"):
        yield problem(name, "The App's installation is suspended.", "Ask an owner to resume it.")
    elif lacking:
        yield problem(name, f"The App lacks {listed(lacking)}.", f"Grant that {_ACCEPT}")
    else:
        yield ok(name, "The App is installed with the permissions that it needs.")
    if hooked and (unheard := [event for event in EVENTS if event not in installation["events"]]):
        offering = listed(dict.fromkeys(EVENTS[event] for event in unheard))
        message = f"The App is not sent {listed(unheard)}, so only polling notices them."
        yield warning(name, message, f"Grant read access to {offering} and subscribe {_ACCEPT}")


def _token(github: GitHub, name: str, repository: Mapping[str, Any]) -> Diagnosis:
    login, scopes = github.user()
    if not repository.get("permissions", {}).get("push"):
        message = f"{login} cannot write to it, and so cannot set commit statuses."
        return problem(name, message, f"Give {login} write access.")
    enough = ["repo"] if repository["private"] else ["public_repo", "repo"]
    if scopes is not None and not set(enough) & set(scopes):
        return problem(name, f"The token lacks the scope {enough[0]}.", "Add it to the token.")
    github.get(name, "pulls", per_page=1)
    github.get(name, f"commits/{repository['default_branch']}/statuses", per_page=1)
    github.get(name, f"collaborators/{login}/permission")
    if scopes is None:
        message = "The token can read it. GitHub does not tell what a fine-grained token may write."
        return warning(name, message, "See that it may write Commit statuses and Pull requests.")
    return ok(name, "The token can set commit statuses and comment.")


def fetching(context: Context, row: RepositoryRow) -> Iterator[Diagnosis]:
    try:
        context.mirror(row.name).default_branch(row.url)
    except (StackqualError, MachineFaultError, OSError) as error:
        step = "Check the credentials, or change the URL with `stackqual repo add`."
        yield problem(row.name, str(error), step)
    else:
        yield ok(row.name, f"git can read {without_credentials(row.url)}.")
    if row.policy_path and (mistake := read_policy(row.policy_path).error):
        yield problem(row.name, mistake, "Correct the policy, or register another.")
