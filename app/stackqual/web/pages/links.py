"""Builds the URLs of the dashboard's pages. Templates call these as ``links.NAME``."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

from stackqual.core.remake import Subject
from stackqual.core.text import split_name
from stackqual.qualifications.layers import QualifiedPull


def repository(repo: str) -> str:
    return "/?" + urlencode({"repo": repo}, safe="/")


def inbox(query: Mapping[str, str], **changed: str) -> str:
    """Links to the first page of the inbox, with the filters in ``query`` and the given changes."""
    filters = {key: value for key, value in {**query, **changed}.items() if value and key != "page"}
    return f"/?{urlencode(filters, safe='/')}" if filters else "/"


def references(repo: str) -> str:
    return f"/{quote(repo)}/references"


def navigation(of: QualifiedPull | None, repo: str | None) -> dict[str, str]:
    """Returns the header's links. References appear only on the pages of a repository."""
    repo = of.pull.repo if of else repo
    within = {"References": references(repo)} if repo and not (of and of.local) else {}
    return {"Inbox": "/", **within, "Workers": "/-/workers"}


def pull(name: str) -> str | None:
    repo, key = split_name(name)
    return f"/{quote(repo)}/pull/{quote(key[1:])}" if key.startswith("#") else None


def qualification(id: int) -> str:
    return f"/qualifications/{id}"


def layer(of: QualifiedPull) -> str:
    """Links to the overview of this qualification.

    A pull's own URL shows only the service's newest qualification, so others are linked by id.
    """
    if of.document.id and (of.local or of.superseded or of.is_merge_group):
        return qualification(of.document.id)
    if of.superseded and of.has_reviews:  # This pull was never qualified, so it has no overview.
        return f"{pull(of.pull.name)}/stack"
    return pull(of.pull.name) or repository(of.pull.repo)


def tabs(of: QualifiedPull) -> dict[str, str]:
    """Returns the tabs of a pull's pages. Local checks and merge groups have no review tabs."""
    own, id = {"overview": layer(of)}, of.document.id
    if not of.has_reviews:
        pages = ("stack", "diff") if of.local else ("diff",)
        return own | {page: f"{qualification(id)}/{page}" for page in pages if id}
    every = ("stack", *(["diff"] if id else []), "findings", "decisions")
    found = own | {page: f"{pull(of.pull.name)}/{page}" for page in every}
    return found | ({"diff": f"{qualification(id)}/diff"} if id and of.superseded else {})


def line(of: QualifiedPull, path: str, number: int | None) -> str:
    """Links to a line in this layer's diff. Gates report lines as numbered in the candidate."""
    return f"{tabs(of)['diff']}?{_query(file=path, line=number, candidate=of.document.id)}#here"


def gate(id: int, name: str, transition: str | None = None) -> str:
    query = f"?transition={transition}" if transition else ""
    return f"{qualification(id)}/gates/{quote(name, safe='')}{query}"


def log(id: int, digest: str, of: str, line: int | None = None) -> str:
    return f"{qualification(id)}/logs/{quote(digest)}?{_query(of=of[:300], line=line)}#here"


def blob(id: int, digest: str) -> str:
    return f"/api/v1{qualification(id)}/blobs/{quote(digest)}"


def diff(name: str, path: str | None = None, line: int | None = None, **view: str) -> str:
    """Links to a pull's diff. ``view`` may give ``to``, and either ``since`` or ``commit``."""
    query = _query(**view, file=path, line=line)
    return f"{pull(name)}/diff" + (f"?{query}#here" if query else "")


def finding(name: str, number: int) -> str:
    return f"{pull(name)}/findings/{number}"


def new_finding(name: str, head: str, path: str | None = None, line: int | None = None) -> str:
    return f"{pull(name)}/findings/new?{_query(head=head, file=path, line=line)}"


def item(
    id: int, gate_name: str, path: str, cell: dict[str, str] | None = None, function: str = ""
) -> str:
    axes = {f"cell.{axis}": value for axis, value in (cell or {}).items()}
    address = f"{gate(id, gate_name)}/item?" + urlencode({"path": path, **axes})
    return f"{address}&{_query(function=function)}#outputs" if function else address


def pattern(id: int, gate_name: str, pattern_id: str) -> str:
    return f"{gate(id, gate_name)}/patterns/{quote(pattern_id, safe='')}"


def changes(id: int, gate_name: str) -> str:
    return f"/api/v1{qualification(id)}/changes?{_query(gate=gate_name)}"


def remake(id: int, subject: Subject) -> str:
    """Where a form asks for the subject's outputs."""
    return f"{gate(id, subject.gate)}/outputs?{_about(subject, reference=subject.reference)}"


def beside_reference(repo: str, id: int, subject: Subject, page: str = "", **more: object) -> str:
    """Links to how a gate or one item differs from a reference, or to a ``page`` below that."""
    reference, name = (quote(one or "", safe="") for one in (subject.reference, subject.gate))
    below = ("" if subject.item is None else "/item") + page
    query = _about(subject, qualification=id, **more)
    return f"{references(repo)}/{reference}/gates/{name}{below}?{query}"


def _about(subject: Subject, **more: object) -> str:
    axes = {f"cell.{axis}": value for axis, value in subject.cell.items()}
    return "&".join(filter(None, [_query(**more, path=subject.item), urlencode(axes)]))


def _query(**values: object) -> str:
    return urlencode({name: value for name, value in values.items() if value})
