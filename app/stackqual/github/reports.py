"""The requests that write a status, a check run or a comment to GitHub."""

from typing import TYPE_CHECKING, Any

from stackqual.core.checks import CheckReport, Signal
from stackqual.core.errors import GitHubError
from stackqual.qualifications.exports import code, one_line

if TYPE_CHECKING:
    from stackqual.github.client import GitHub


MARKER = "<!-- stackqual:report -->"
"""The start of stackqual's comment, by which it is found again."""
BODY_BYTES = 65_000
"""The longest body. It fits a check's summary and a comment, with room for the marker."""
MOST_STATUSES = 1000
"""The most statuses that GitHub accepts for one commit and name."""

# Never use `neutral` or `skipped`, because both satisfy a required check.
_CONCLUSIONS = {
    Signal.SUCCESS: "success",
    Signal.CANCELLED: "cancelled",
    Signal.INCONCLUSIVE: "action_required",
    Signal.FAILURE: "failure",
}
_STATES = {
    Signal.SUCCESS: "success",
    Signal.PENDING: "pending",
    Signal.CANCELLED: "pending",
    Signal.INCONCLUSIVE: "error",
    Signal.FAILURE: "failure",
}


def put_status(github: "GitHub", repo: str, commit: str, name: str, report: CheckReport) -> None:
    text = "".join(char if char <= "\uffff" else "\ufffd" for char in one_line(report.title, 140))
    body = {"context": name, "state": _STATES[report.signal], "description": text}
    github.post(
        repo, f"statuses/{commit}", body | ({"target_url": report.url} if report.url else {})
    )


def put_check_run(
    github: "GitHub", repo: str, commit: str, name: str, report: CheckReport, unfinished: int | None
) -> int | None:
    """Update the ``unfinished`` run or create one, and return its id if it is still unfinished.

    GitHub cannot reopen a completed run, so its id is of no further use.
    """
    summary = report.body or code(report.title, 1000)
    body: dict[str, Any] = {
        "name": name,
        "external_id": report.pull,
        "status": "in_progress",
        "output": {"title": one_line(report.title, 140), "summary": summary},
    }
    if report.url:
        body["details_url"] = report.url
    if conclusion := _CONCLUSIONS.get(report.signal):
        body |= {"status": "completed", "conclusion": conclusion}
    run = unfinished and _edit(github, repo, f"check-runs/{unfinished}", body, (404, 422))
    # GitHub completes a run that it considers stale, and then ignores changes to its status.
    if not run or (run["status"], run.get("conclusion")) != (body["status"], conclusion):
        run = github.post(repo, "check-runs", body | {"head_sha": commit})
    return None if conclusion else int(run["id"])


def put_comment(
    github: "GitHub", repo: str, number: int, report: CheckReport, known: int | None
) -> int:
    """Edit or post the comment, and return its id. Searching first prevents a duplicate."""
    body = {"body": f"{MARKER}\n\n{report.body}"}
    if known and _edit(github, repo, f"issues/comments/{known}", body, (404,)):
        return known
    login = github.login().lower()
    for comment in github.pages(repo, f"issues/{number}/comments"):
        author, text = (comment.get("user") or {}).get("login", ""), comment.get("body") or ""
        if author.lower() == login and text.startswith(MARKER):
            if text.strip() != body["body"].strip():
                github.patch(repo, f"issues/comments/{comment['id']}", body)
            return int(comment["id"])
    return int(github.post(repo, f"issues/{number}/comments", body)["id"])


def _edit(
    github: "GitHub", repo: str, path: str, body: dict[str, Any], gone: tuple[int, ...]
) -> Any:
    """Send a PATCH. Return None if GitHub answers with one of the statuses in ``gone``."""
    try:
        return github.patch(repo, path, body)
    except GitHubError as error:
        if error.status not in gone:
            raise
        return None
