import pytest
from playwright.sync_api import sync_playwright

from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from stackqual.web.app import create_app
from tests.support.github import on_github
from tests.support.github.oauth import CLIENT
from tests.support.programs import program
from tests.web.site import SECRET, Site, serving

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="session")
def server():
    app = create_app(None)
    with serving(app) as client:
        yield app, client


@pytest.fixture
def site(server, tmp_path):
    """One server serves every test, each from a home of its own."""
    app, client = server
    with ServiceContext(Settings(home=tmp_path / "home", webhook_secret=SECRET)) as context:
        app.state.context = context
        yield Site(context, client)


@pytest.fixture
def hosted(server, project):
    """The same server with sign-in, against the fake, which is its ``github``."""
    app, client = server
    options = CLIENT | {"public_url": str(client.base_url), "app": False, "registered": False}
    with on_github(project, **options) as (github, context):
        app.state.context = context
        site = Site(context, client)
        site.github = github
        yield site


@pytest.fixture(scope="session")
def browser():
    chromium = program("chromium", "chromium")
    with sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=chromium, args=QUIET))
        launched.close()


@pytest.fixture
def page(browser):
    """With cookies and storage of its own."""
    with browser.new_page(viewport={"width": 390, "height": 800}) as opened:
        yield opened
