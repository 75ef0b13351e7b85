"""Builds the web service. Whoever serves it also starts the workers."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from stackqual.resources import resource
from stackqual.services.context import Context
from stackqual.web import admission, api, errors, git_endpoint, operations, sign_in, webhooks
from stackqual.web.dashboard import (
    decisions,
    diffs,
    evidence,
    findings,
    forms,
    pages,
    references,
    workers,
)
from stackqual.web.etags import ETags
from stackqual.web.middleware import BodyLimit, KnownHosts, SecurityHeaders
from stackqual.web.openapi import DescribedApp
from stackqual.web.waiting import Waiters

_DASHBOARD = (workers, evidence, pages, forms, diffs, findings, decisions, references)


def create_app(context: Context) -> FastAPI:
    app = DescribedApp(
        title="stackqual",
        summary="Review and qualification for stacked pull requests",
        version="1",  # The API's, which a release leaves alone.
        # Both of FastAPI's viewers load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context = context
    app.state.waiters = Waiters()
    errors.install(app)
    app.add_middleware(ETags)
    app.add_middleware(BodyLimit)
    app.add_middleware(KnownHosts)
    app.add_middleware(SecurityHeaders)
    # No owner on GitHub is named "-", so this hides no pull's page.
    app.mount("/-/static", StaticFiles(directory=resource("templates") / "static"), "static")
    for module in (webhooks, api, operations, sign_in, admission, git_endpoint, *_DASHBOARD):
        app.include_router(module.router)
    return app
