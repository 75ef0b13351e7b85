import pytest

from tests.reviews.team import POLICY, Team
from tests.web.conftest import server, site
from tests.web.site import Site

__all__ = ["server", "site"]


@pytest.fixture
def team(project, server, monkeypatch):
    monkeypatch.setenv("STACKQUAL_SANDBOX", "off")
    project.start(POLICY)
    made = Team(project)
    with made.context:
        server[0].state.context = made.context
        made.site = Site(made.context, server[1])
        roles = {"maintainer": "maintainer", "reviewer": "reviewer", "author": "reviewer"}
        made.tokens = {name: made.site.bearer(role, name=name) for name, role in roles.items()}
        yield made
