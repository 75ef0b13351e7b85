"""The templates, and what they may call."""

from collections.abc import Mapping
from functools import cache

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stackqual.domain import wording
from stackqual.domain.errors import NotFoundError
from stackqual.domain.numbers import Difference
from stackqual.domain.reasons import FAILING
from stackqual.domain.transitions import Transition
from stackqual.resources import resource
from stackqual.web.dashboard import headlines, links, prose, text
from stackqual.web.dashboard.visitor import visitor


def render(
    request: Request,
    template: str,
    *,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    **values: object,
) -> HTMLResponse:
    values |= {"query": dict(request.query_params), "visitor": visitor(request)}
    values |= {"here": request.scope["path"], "in_repo": None if status == 404 else _repo(request)}
    page = _environment().get_template(template).render(values)
    return HTMLResponse(page, status, headers)


def check_page(page: int, pages: int) -> None:
    if page > pages:
        raise NotFoundError(f"There is no page {page:,}; the last is page {pages:,}.")


def _repo(request: Request) -> str | None:
    found = request.path_params
    return f"{found['owner']}/{found['name']}" if "owner" in found else None


@cache
def _environment() -> Environment:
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
        failing=FAILING,
        headline=headlines.headline,
        links=links,
        transitions=list(Transition),
    )
    environment.filters.update(
        cell_name=wording.cell_name,
        counted=wording.counted,
        listed=wording.listed,
        moment=text.moment,
        number="{:,}".format,
        prose=prose.prose,
        short_name=text.short_name,
        size=text.size,
        with_code=text.with_code,
        without_tree_folders=text.without_tree_folders,
        words=text.words,
    )
    return environment
