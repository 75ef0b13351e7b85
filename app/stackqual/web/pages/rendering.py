"""Renders pages, and sets up the globals and filters that templates can use."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stackqual.admin.exposure import has_sign_in
from stackqual.core import change_phrases
from stackqual.core.changes import FIRST_PATTERNS
from stackqual.core.errors import NotFoundError
from stackqual.core.observations import Transition
from stackqual.core.text import cell_name, counted, listed
from stackqual.gates.changes.line_diffs import marked_hunks
from stackqual.gates.formats.numbers.tolerance import Difference
from stackqual.resources import resource
from stackqual.web.access import SESSION_COOKIE, csrf_token, read_cookie
from stackqual.web.pages import code, headlines, links, text


@dataclass(frozen=True)
class _Visitor:
    """What a page's header and forms need to know about the person who is viewing it."""

    name: str | None = None
    csrf: str | None = None
    sign_in: str | None = None
    """The sign-in URL, if the visitor is anonymous and sign-in is set up."""
    is_anonymous: bool = False


def render(
    request: Request,
    template: str,
    *,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    **values: object,
) -> HTMLResponse:
    values |= {"query": dict(request.query_params), "visitor": _visitor(request)}
    values |= {"here": request.scope["path"], "in_repo": None if status == 404 else _repo(request)}
    page = template_environment().get_template(template).render(values)
    return HTMLResponse(page, status, headers)


def check_page(page: int, pages: int) -> None:
    """Raises ``NotFoundError`` for a page number beyond the last page."""
    if page > pages:
        raise NotFoundError(f"There is no page {page:,}; the last is page {pages:,}.")


def _repo(request: Request) -> str | None:
    found = request.path_params
    return f"{found['owner']}/{found['name']}" if "owner" in found else None


@cache
def template_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(resource("templates")),
        autoescape=True,
        finalize=text.printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        coverage=headlines.coverage,
        difference_of=Difference.model_validate,
        first_patterns=FIRST_PATTERNS,
        further_blockers=headlines.further_blockers,
        headline=headlines.headline,
        links=links,
        phrases=change_phrases,
        transitions=list(Transition),
    )
    environment.filters.update(
        cell_name=cell_name,
        counted=counted,
        listed=listed,
        marked_hunks=marked_hunks,
        moment=text.moment,
        number="{:,}".format,
        output_line=code.output_line,
        prose=text.prose,
        share_of=text.share_of,
        short_name=text.short_name,
        size=text.size,
        with_code=text.with_code,
        without_tree_folders=text.without_tree_folders,
        words=text.words,
    )
    return environment


def _visitor(request: Request) -> _Visitor:
    caller = getattr(request.state, "caller", None)  # Unset if an error came before `identify`.
    if caller is None or caller.kind == "token":
        return _Visitor()
    if caller.kind != "anonymous":
        return _Visitor(caller.actor, csrf_token(read_cookie(request, SESSION_COOKIE)))
    settings, path = request.app.state.context.settings, request.scope["path"]
    if not has_sign_in(settings):
        return _Visitor(is_anonymous=True)
    here = quote(path) + (f"?{request.query_params}" if request.query_params else "")
    back = here if request.method == "GET" and not path.startswith("/-/") else "/"
    # GitHub redirects to the public URL, so the sign-in cookie must be set on that host too.
    address = f"{settings.public_url.rstrip('/')}/-/sign-in?{urlencode({'next': back})}"
    return _Visitor(sign_in=address, is_anonymous=True)
