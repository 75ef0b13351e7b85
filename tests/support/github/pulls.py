"""Reading pulls."""

from tests.support.github.routes import found, paged, route


@route("GET", "/repos/{repo}/pulls", needs="pull_requests:read")
def list_pulls(github, request):
    query = request.query
    state, sort = query.get("state", "open"), query.get("sort", "created")
    direction = query.get("direction", "desc" if sort == "created" else "asc")
    chosen = [
        {name: value for name, value in pull.items() if name not in ("merged", "comments")}
        for pull in github.pulls.values()
        if state in ("all", pull["state"]) and query.get("base") in (None, pull["base"]["ref"])
    ]
    chosen.sort(key=lambda pull: (pull[f"{sort}_at"], pull["id"]), reverse=direction == "desc")
    return paged(github, request, chosen)


@route("GET", "/repos/{repo}/pulls/{number}", needs="pull_requests:read")
def get_pull(github, request, number):
    return found(github.pulls.get(number))
