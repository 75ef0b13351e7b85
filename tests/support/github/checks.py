"""Check runs and commit statuses, within GitHub's limits."""

import re

from tests.support.github.accounts import APP_ID, BOT, SLUG, account
from tests.support.github.fake import verb
from tests.support.github.routes import Refusal, found, paged, require, route

_CONCLUSIONS = "action_required cancelled failure neutral skipped success timed_out".split()  # noqa: SIM905
_ACTION = {"label": 20, "identifier": 20, "description": 40}


@verb
def checks_on(github, sha):
    """What a merge would meet: each name's newest conclusion, or else its status or state."""
    shown = {run["name"]: run["conclusion"] or run["status"] for run in _runs(github, sha)}
    return shown | {one["context"]: one["state"] for one in github.statuses if one["sha"] == sha}


@verb
def check_run(github, sha, name):
    return [run for run in _runs(github, sha) if run["name"] == name][-1]


@verb
def press_rerun(github, sha, name, by="author", action=None):
    """Press Re-run on a check, or the button whose identifier is ``action``."""
    run = github.check_run(sha, name)
    if action is None:
        github.emit("check_run", by, action="rerequested", check_run=run)
        return
    assert action in [offered["identifier"] for offered in run["actions"]]
    pressed = {"requested_action": {"identifier": action}}
    github.emit("check_run", by, action="requested_action", check_run=run, **pressed)


def _runs(github, sha):
    return [run for run in github.check_runs.values() if run["head_sha"] == sha]


def _commit(github, ref):
    sha = github.refs.get(f"refs/heads/{ref}", ref)
    require(re.fullmatch("[0-9a-f]{40}", sha or ""), f"No commit found for SHA: {ref}")
    return sha


def _write(github, request, run):
    if request.login != BOT:
        raise Refusal(403, "You must authenticate via a GitHub App.")
    sent = request.json
    require(None not in sent.values(), "nil is not allowed")
    require(sent.get("status", "queued") in ("queued", "in_progress", "completed"), "status")
    if "conclusion" in sent:
        require(sent["conclusion"] in _CONCLUSIONS, "conclusion")
        sent |= {"status": "completed", "completed_at": github.now()}
    else:
        require(sent.get("status") != "completed", "conclusion is missing")
        if run["status"] == "completed":
            # The harsher reading: a finished run stays finished, and only a new one replaces it.
            sent.pop("status", None)
    if (output := sent.get("output")) is not None:
        require(output.get("title") and "summary" in output, "title and summary are required")
        for part in ("summary", "text"):
            size = len(output.get(part, "").encode(errors="replace"))
            require(size <= 65535, f"{part} exceeds a maximum bytesize of 65535")
        notes = output.get("annotations", [])
        require(len(notes) <= 50, "no more than 50 annotations")
        require(all(len(note["message"].encode()) <= 65536 for note in notes), "message")
        require(all(len(note.get("title", "")) <= 255 for note in notes), "title")
        output["annotations"] = run["output"].get("annotations", []) + notes
    actions = sent.get("actions", [])
    require(len(actions) <= 3, "no more than 3 actions")
    for name, most in _ACTION.items():
        require(all(0 < len(one.get(name, "")) <= most for one in actions), f"action's {name}")
    run |= sent
    github.check_runs[run["id"]] = run
    github.record("check_run", run)
    return run


@route("POST", "/repos/{repo}/check-runs", needs="checks:write")
def create_run(github, request):
    require(request.json.get("name"), "name is missing")
    sha = _commit(github, request.json.get("head_sha"))
    pulls = [
        {"number": pull["number"]}
        for pull in github.pulls.values()
        if pull["head"]["sha"] == sha and pull["head"]["repo"] == pull["base"]["repo"]
    ]
    run = {"id": github.next_id(), "status": "queued", "conclusion": None, "external_id": ""}
    run |= {"output": {}, "actions": [], "app": {"id": APP_ID, "slug": SLUG}}
    return _write(github, request, run | {"pull_requests": pulls, "started_at": github.now()})


@route("PATCH", "/repos/{repo}/check-runs/{id}", needs="checks:write")
def update_run(github, request, id):
    return _write(github, request, found(github.check_runs.get(id)))


@route("GET", "/repos/{repo}/check-runs/{id}", needs="checks:read")
def get_run(github, request, id):
    return found(github.check_runs.get(id))


@route("GET", "/repos/{repo}/commits/{ref}/check-runs", needs="checks:read")
def list_runs(github, request, ref):
    query = request.query
    runs = [
        run
        for run in _runs(github, _commit(github, ref))
        if query.get("check_name") in (None, run["name"])
        and query.get("app_id") in (None, str(run["app"]["id"]))
    ]
    if query.get("filter", "latest") == "latest":
        runs = {(run["app"]["id"], run["name"]): run for run in runs}.values()
    return paged(github, request, sorted(runs, key=lambda run: -run["id"]), "check_runs")


@route("POST", "/repos/{repo}/statuses/{ref}", needs="statuses:write")
def create_status(github, request, ref):
    if github.role(request.login) in ("read", "triage"):
        raise Refusal(404)
    sent = {"context": "default", "description": None, "target_url": None} | request.json
    sent["sha"], description = _commit(github, ref), sent["description"] or ""
    require(sent.get("state") in ("pending", "success", "failure", "error"), "state")
    require(len(description) <= 140, "description is too long (maximum is 140 characters)")
    require(max(description, default="") <= "\uffff", "description doesn't accept 4-byte Unicode")
    same = [s for s in github.statuses if (s["sha"], s["context"]) == (ref, sent["context"])]
    require(len(same) < 1000, "This SHA and context has reached the maximum number of statuses")
    sent |= {"id": github.next_id(), "creator": account(request.login), "created_at": github.now()}
    github.statuses.append(sent)
    github.record("status", sent)
    return sent


@route("GET", "/repos/{repo}/commits/{ref}/statuses", needs="statuses:read")
def list_statuses(github, request, ref):
    sha = _commit(github, ref)
    return paged(github, request, [one for one in github.statuses[::-1] if one["sha"] == sha])


@route("GET", "/repos/{repo}/commits/{ref}/status", needs="statuses:read")
def latest_statuses(github, request, ref):
    sha = _commit(github, ref)
    latest = {one["context"]: one for one in github.statuses if one["sha"] == sha}
    return paged(github, request, latest.values(), "statuses")
