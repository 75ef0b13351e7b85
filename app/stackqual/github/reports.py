"""Writes checks and comments."""

from typing import TYPE_CHECKING, Any

from stackqual.domain.checks import Report, Signal
from stackqual.domain.markdown import code, one_line
from stackqual.github.errors import GitHubError

if TYPE_CHECKING:
    from stackqual.github.client import GitHub

MARKER = "<!-- stackqual:report -->"
BODY_BYTES = 65_000
"""Below the limits of a check's summary and of a comment, with room for the marker."""
MOST_STATUSES = 1000
"""For one commit and name."""

# Never `neutral` or `skipped`: both satisfy a required check.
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


def put_status(github: "GitHub", repo: str, commit: str, name: str, report: Report) -> None:
    text = "".join(char if char <= "\uffff" else "\ufffd" for char in one_line(report.title, 140))
    body = {"context": name, "state": _STATES[report.signal], "description": text}
    github.post(
        repo, f"statuses/{commit}", body | ({"target_url": report.url} if report.url else {})
    )


def put_check_run(
    github: "GitHub", repo: str, commit: str, name: str, report: Report, unfinished: int | None
) -> int | None:
    """Gives the run's id while it is unfinished. GitHub cannot reopen a completed run."""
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
    # A run that GitHub has let go stale is completed, and stays so.
    if not run or (run["status"], run.get("conclusion")) != (body["status"], conclusion):
        run = github.post(repo, "check-runs", body | {"head_sha": commit})
    return None if conclusion else int(run["id"])


def put_comment(github: "GitHub", repo: str, number: int, report: Report, known: int | None) -> int:
    """Posts only after a search has found none, so that it is never there twice."""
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
    try:
        return github.patch(repo, path, body)
    except GitHubError as error:
        if error.status not in gone:
            raise
        return None
