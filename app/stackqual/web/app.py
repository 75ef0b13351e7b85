"""Builds the web service. Whoever serves it also starts the workers."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from stackqual.resources import resource
from stackqual.services.context import Context
from stackqual.web import admission, errors, git_endpoint, operations, sign_in, webhooks
from stackqual.web.api.routers import ROUTERS as API
from stackqual.web.dashboard.routers import ROUTERS as PAGES
from stackqual.web.etags import ETags
from stackqual.web.middleware import BodyLimit, KnownHosts, SecurityHeaders
from stackqual.web.openapi import DescribedApp
from stackqual.web.waiting import Waiters

_OTHERS = (operations.router, sign_in.router, admission.router, git_endpoint.router)


def create_app(context: Context) -> FastAPI:
    app = DescribedApp(
        title="stackqual",
        summary="Review and qualification for stacked pull requests",
        version="1",  # The API's, which a release leaves alone.
        # Both of FastAPI's viewers load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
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
    # One flat list: `include_router` would build each route twice, and match it at every level.
    for router in (webhooks.router, *API, *_OTHERS, *PAGES):
        app.router.routes += router.routes
    return app
