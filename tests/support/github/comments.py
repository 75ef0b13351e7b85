"""Comments on pulls, by people and through the API."""

from tests.support.github.accounts import account
from tests.support.github.fake import verb
from tests.support.github.routes import API, Answer, found, paged, require, route

_REACTIONS = ("+1", "-1", "laugh", "confused", "heart", "hooray", "rocket", "eyes")
_READ, _WRITE = "pull_requests:read", "pull_requests:write"


@verb
def comment(github, number, body, by="author"):
    """Returns the comment's id. A number that is no pull's is an issue's."""
    id, now = github.next_id(), github.now()
    kind = "pull" if number in github.pulls else "issues"
    github.comments[id] = {
        "id": id,
        "user": account(by),
        "body": body,
        "created_at": now,
        "updated_at": now,
        "issue_url": f"{github.url}{API}/repos/{github.name}/issues/{number}",
        "html_url": f"{github.url}/{github.name}/{kind}/{number}#issuecomment-{id}",
    }
    _announce(github, "created", github.comments[id], by, now)
    return id


@verb
def edit_comment(github, id, body, by=None):
    held = github.comments[id]
    changes = {"body": {"from": held["body"]}}
    held |= {"body": body, "updated_at": github.now()}
    _announce(github, "edited", held, by, held["updated_at"], changes=changes)


@verb
def delete_comment(github, id, by=None):
    _announce(github, "deleted", github.comments.pop(id), by, github.now())


@verb
def comments_on(github, number, by=None):
    on_it = [held for held in github.comments.values() if _number(held) == number]
    return [held for held in on_it if by is None or held["user"] == account(by)]


@verb
def reactions_to(github, id):
    return [content for _, content in github.state["reactions"].get(id, {})]


def _number(held):
    return int(held["issue_url"].rpartition("/")[2])


def _announce(github, action, held, by, now, **more):
    issue = {"number": _number(held), "state": "open"}
    if pull := github.pulls.get(issue["number"]):
        pull |= {"updated_at": now, "comments": len(github.comments_on(pull["number"]))}
        issue |= {name: pull[name] for name in ("state", "title", "body", "user", "updated_at")}
        issue["pull_request"] = {"html_url": pull["html_url"]}
    by = by or (held["user"] or {}).get("login")
    github.emit("issue_comment", by, action=action, issue=issue, comment=held, **more)


def _body(request):
    body = request.json.get("body")
    require(body and body.strip(), "Body cannot be blank")
    require(len(body) <= 65536, "Body is too long (maximum is 65536 characters)")
    return body


def _since(request, comments):
    since = request.query.get("since", "")[:19]
    return [held for held in comments if held["updated_at"] >= since]


@route("GET", "/repos/{repo}/issues/{number}/comments", needs=_READ)
def list_on_pull(github, request, number):
    found(github.pulls.get(number))
    return paged(github, request, _since(request, github.comments_on(number)))


@route("GET", "/repos/{repo}/issues/comments", needs=_READ)
def list_all(github, request):
    chosen = _since(request, github.comments.values())
    if sort := request.query.get("sort"):
        descending = request.query.get("direction") == "desc"
        chosen.sort(key=lambda held: (held[f"{sort}_at"], held["id"]), reverse=descending)
    return paged(github, request, chosen)


@route("GET", "/repos/{repo}/issues/comments/{id}", needs=_READ)
def get(github, request, id):
    return found(github.comments.get(id))


@route("POST", "/repos/{repo}/issues/{number}/comments", needs=_WRITE)
def create(github, request, number):
    found(github.pulls.get(number))
    held = github.comments[github.comment(number, _body(request), request.login)]
    github.record("comment", held)
    return held


@route("PATCH", "/repos/{repo}/issues/comments/{id}", needs=_WRITE)
def update(github, request, id):
    held = found(github.comments.get(id))
    github.edit_comment(id, _body(request), request.login)
    github.record("comment", held)
    return held


@route("DELETE", "/repos/{repo}/issues/comments/{id}", needs=_WRITE)
def delete(github, request, id):
    found(github.comments.get(id))
    github.delete_comment(id, request.login)
    return Answer(status=204)


@route("POST", "/repos/{repo}/issues/comments/{id}/reactions", needs=_WRITE)
def react(github, request, id):
    found(github.comments.get(id))
    content = request.json.get("content")
    require(content in _REACTIONS, "content is not a reaction")
    given = github.state["reactions"].setdefault(id, {})
    if (request.login, content) in given:
        return Answer(given[request.login, content], 200)
    made = {"id": github.next_id(), "user": account(request.login), "content": content}
    given[request.login, content] = made
    github.record("reaction", made | {"comment_id": id})
    return made
