import pytest

from stackqual.services.context import Context
from stackqual.settings import Settings
from stackqual.web.app import create_app
from tests.web.site import SECRET, Site, serving


@pytest.fixture(scope="session")
def server():
    app = create_app(None)
    with serving(app) as client:
        yield app, client


@pytest.fixture
def site(server, tmp_path):
    """One server serves every test, each from a home of its own."""
    app, client = server
    with Context(Settings(home=tmp_path / "home", webhook_secret=SECRET)) as context:
        app.state.context = context
        yield Site(context, client)
