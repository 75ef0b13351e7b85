"""Reviews, their comments and their threads."""

from tests.support.github.accounts import account
from tests.support.github.fake import verb
from tests.support.github.routes import found, paged, route


@verb
def review(github, number, state, body=None, by="reviewer"):
    """Returns the review's id."""
    id = github.next_id()
    held = {"id": id, "number": number, "user": account(by), "state": state, "body": body}
    held |= {"commit_id": github.head(number), "submitted_at": github.now()}
    github.state["reviews"][id] = held
    _announce(github, "pull_request_review", "submitted", number, review=held)
    return id


@verb
def dismiss_review(github, id):
    held = github.state["reviews"][id]
    held["state"] = "dismissed"
    _announce(github, "pull_request_review", "dismissed", held["number"], review=held)


@verb
def edit_review(github, id, body):
    held = github.state["reviews"][id]
    said = {"review": held, "changes": {"body": {"from": held["body"]}}}
    held["body"] = body
    _announce(github, "pull_request_review", "edited", held["number"], **said)


@verb
def remark(github, review, path, line, body, reply_to=None):
    """Comment on a line as a part of a review. Returns the comment's id."""
    id, within = github.next_id(), github.state["reviews"][review]
    held = {name: within[name] for name in ("number", "user", "commit_id")}
    held |= {"id": id, "pull_request_review_id": review, "path": path, "line": line, "body": body}
    now = github.now()
    held |= {"in_reply_to_id": reply_to, "created_at": now, "updated_at": now}
    github.state["remarks"][id] = held
    _announce(github, "pull_request_review_comment", "created", held["number"], comment=held)
    return id


@verb
def edit_remark(github, id, body):
    held = github.state["remarks"][id]
    said = {"comment": held, "changes": {"body": {"from": held["body"]}}}
    held |= {"body": body, "updated_at": github.now()}
    _announce(github, "pull_request_review_comment", "edited", held["number"], **said)


@verb
def delete_remark(github, id):
    held = github.state["remarks"].pop(id)
    _announce(github, "pull_request_review_comment", "deleted", held["number"], comment=held)


@verb
def resolve_thread(github, id, resolved=True, by="reviewer"):
    held = [r for r in github.state["remarks"].values() if id in (r["id"], r["in_reply_to_id"])]
    action, number = "resolved" if resolved else "unresolved", held[0]["number"]
    _announce(github, "pull_request_review_thread", action, number, by, thread={"comments": held})


def _announce(github, event, action, number, by="reviewer", **more):
    github.pulls[number]["updated_at"] = github.now()
    github.emit(event, by, action=action, pull_request=github.pulls[number], **more)


@route("GET", "/repos/{repo}/pulls/{number}/reviews", needs="pull_requests:read")
def list_reviews(github, request, number):
    held = [r for r in github.state["reviews"].values() if r["number"] == number]
    return paged(github, request, [r | {"state": r["state"].upper()} for r in held])


@route("GET", "/repos/{repo}/pulls/{number}/comments", needs="pull_requests:read")
def list_remarks(github, request, number):
    held = [r for r in github.state["remarks"].values() if r["number"] == number]
    return paged(github, request, held)


@route("GET", "/repos/{repo}/pulls/comments/{id}", needs="pull_requests:read")
def get_remark(github, request, id):
    return found(github.state["remarks"].get(id))
