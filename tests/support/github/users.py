"""What people do. Commits are made in the project's work tree, where pull N is branch ``prN``."""

from tests.support.github.accounts import account
from tests.support.github.fake import verb

_NO_COMMIT = "0" * 40


@verb
def head(github, number):
    return github.pulls[number]["head"]["sha"]


@verb
def open(github, number, files, start=None, base="main", *, by="author", fork=False, **fields):
    """Open a pull with one commit on ``start`` (default: ``base``), and return its head.

    With ``files=None`` the head is ``start`` itself. ``fields`` are such as body, title and draft.
    """
    sha = _restart(github, branch := f"pr{number}", files, start or base)
    return github.open_branch(number, branch, sha, base, by=by, fork=fork, **fields)


@verb
def open_branch(github, number, branch, sha, base, *, by="author", fork=False, **fields):
    """Open a pull from a commit that the project has."""
    now, source = github.now(), github.repository()
    if fork:
        source |= {"id": 2, "full_name": f"{by}/{source['name']}", "owner": account(by)}
    github.pulls[number] = {
        "id": github.next_id(),
        "number": number,
        "html_url": f"{github.url}/{github.name}/pull/{number}",
        "user": account(by),
        "title": f"Pull {number}",
        "body": None,
        "state": "open",
        "draft": False,
        "merged": False,
        "comments": 0,
        **dict.fromkeys(("merged_at", "closed_at", "merge_commit_sha")),
        **dict.fromkeys(("created_at", "updated_at"), now),
        "base": _base(github, base),
        "head": {"ref": branch, "sha": sha, "repo": source},
        **fields,
    }
    _publish(github, number, by)
    github.emit(
        "pull_request", by, action="opened", number=number, pull_request=github.pulls[number]
    )
    return sha


@verb
def push(github, number, files, by=None):
    """Add a commit to the pull."""
    return github.force_push(number, files, github.head(number), by)


@verb
def force_push(github, number, files, start=None, by=None):
    """Replace the pull's commits with one on ``start`` (default: its base branch)."""
    sha = _restart(github, f"pr{number}", files, start or github.pulls[number]["base"]["ref"])
    return github.move_head(number, sha, by, forced=start != github.head(number))


@verb
def move_head(github, number, sha, by=None, forced=False):
    pull, before = github.pulls[number], github.head(number)
    pull["head"]["sha"] = sha
    _publish(github, number, by or _author(pull), forced)
    github.change(number, "synchronize", by, before=before, after=sha)
    return sha


@verb
def edit(github, number, by=None, **fields):
    """Change the pull's ``title``, ``body``, ``base`` or ``draft``."""
    pull, changes = github.pulls[number], {}
    if "draft" in fields:
        pull["draft"] = fields.pop("draft")
        github.change(number, "converted_to_draft" if pull["draft"] else "ready_for_review", by)
    if base := fields.pop("base", None):
        changes["base"] = {part: {"from": pull["base"][part]} for part in ("ref", "sha")}
        pull["base"] = _base(github, base)
    changes |= {name: {"from": pull[name]} for name in fields}
    pull |= fields
    if changes:
        github.change(number, "edited", by, changes=changes)


@verb
def close_pull(github, number, by=None):
    github.pulls[number] |= {"state": "closed", "closed_at": github.now()}
    github.change(number, "closed", by)


@verb
def reopen(github, number, by=None):
    github.pulls[number] |= {"state": "open", "closed_at": None}
    github.change(number, "reopened", by)


@verb
def squash_merge(github, number, by="maintainer", delete_branch=False):
    """Land the pull. Deleting its branch retargets the pulls that are based on it."""
    pull = github.pulls[number]
    base = pull["base"]["ref"]
    landing = _squash(github, base, base, number)
    github.move_branch(base, landing, by)
    github.mark_merged(number, landing, by)
    if delete_branch:
        for child in github.pulls.values():
            if child["state"] == "open" and child["base"]["ref"] == pull["head"]["ref"]:
                github.edit(child["number"], by, base=base)
        github.move_branch(pull["head"]["ref"], None, by)
    return landing


@verb
def mark_merged(github, number, landing, by="maintainer"):
    github.pulls[number] |= {"merged": True, "merged_at": github.now(), "merge_commit_sha": landing}
    github.close_pull(number, by)


@verb
def push_to_target(github, files, branch="main", by="maintainer"):
    start = github.refs.get(f"refs/heads/{branch}", "main")
    sha = _restart(github, branch, files, start)
    github.move_branch(branch, sha, by)
    return sha


@verb
def enqueue(github, number, behind=None, by="maintainer"):
    """Put the pull in the merge queue, ``behind`` another group or first. Returns the group."""
    base = github.pulls[number]["base"]["ref"]
    start = behind["head_sha"] if behind else github.refs[f"refs/heads/{base}"]
    branch = f"gh-readonly-queue/{base}/pr-{number}-{start}"
    sha = _squash(github, branch, start, number)
    github.move_branch(branch, sha, "github-merge-queue[bot]")
    group = {"head_sha": sha, "head_ref": f"refs/heads/{branch}"}
    group |= {"base_sha": start, "base_ref": f"refs/heads/{base}"}
    group["head_commit"] = {"id": sha, "message": f"Land {number}", "timestamp": github.now()}
    github.change(number, "enqueued", by)
    github.emit("merge_group", by, action="checks_requested", merge_group=group)
    return group


@verb
def dequeue(github, group, reason="dequeued", by="maintainer"):
    github.move_branch(group["head_ref"].removeprefix("refs/heads/"), None, by)
    github.emit("merge_group", by, action="destroyed", reason=reason, merge_group=group)


@verb
def delete_fork(github, number):
    """GitHub says nothing of it, and ``refs/pull/N/head`` stays."""
    github.pulls[number]["head"]["repo"] = None


@verb
def change(github, number, action, by=None, **more):
    """Stamp the pull and queue a ``pull_request`` event."""
    pull = github.pulls[number]
    pull["updated_at"] = github.now()
    by = by or _author(pull)
    github.emit("pull_request", by, action=action, number=number, pull_request=pull, **more)


@verb
def move_branch(github, branch, sha, by="maintainer", forced=False, also=None):
    ref = f"refs/heads/{branch}"
    before = github.refs.get(ref)
    github.set_refs({ref: sha} | (also or {}))
    moved = {"ref": ref, "before": before or _NO_COMMIT, "after": sha or _NO_COMMIT}
    flags = {"created": not before, "deleted": not sha, "forced": forced}
    github.emit("push", by, **moved, **flags, head_commit=sha and {"id": sha})


def _author(pull):
    return (pull["user"] or {}).get("login")


def _base(github, branch):
    sha = github.refs[f"refs/heads/{branch}"]
    return {"ref": branch, "sha": sha, "repo": github.repository()}


def _restart(github, branch, files, start):
    if files is not None:
        return github.project.branch(branch, files, start)
    github.project.git("checkout", "-q", "-B", branch, start)
    return github.project.head()


def _squash(github, branch, start, number):
    github.project.git("checkout", "-q", "-B", branch, start)
    github.project.git("merge", "-q", "--squash", github.head(number))
    return github.project.commit({}, f"Land {number}")


def _publish(github, number, by, forced=False):
    source = github.pulls[number]["head"]
    pull_ref = {f"refs/pull/{number}/head": source["sha"]}
    if source["repo"] and source["repo"]["id"] == 1:
        github.move_branch(source["ref"], source["sha"], by, forced, also=pull_ref)
    else:
        github.set_refs(pull_ref)
