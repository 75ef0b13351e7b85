"""Nobody is shown code that they cannot read: not another repository's, nor what `check` stored."""

import re
from functools import cache
from html import unescape

import pytest

from stackqual.admin.access import create_token
from stackqual.admin.repositories import register, share, unshare
from stackqual.core.roles import Role
from stackqual.github.context import ServiceContext
from stackqual.reviews.references import freeze_reference
from stackqual.settings import Settings
from stackqual.web.app import create_app
from tests.admin.history import Office
from tests.support.elsewhere import announce_elsewhere
from tests.support.project import NAME, Project, tool
from tests.web.site import PULLS, serving

SECRET, GEARS = "seventeen_teeth", "acme/gears"
pytestmark = pytest.mark.sqlite


@cache
def shared_app():
    """Every crawl reaches the OpenAPI document, which a new app takes seconds to make."""
    return create_app(None)


def showing(context, headers, *more):
    """The addresses that show the secret, of all that these lead to."""
    ahead = ["/", f"/{NAME}", f"/{NAME}/pull/1", f"{PULLS}?state=all", *more]
    ahead += [f"{PULLS}/1/qualification", f"/{NAME}/pull/1/files"]
    for id in range(1, 7):
        ahead += [f"/qualifications/{id}", f"/api/v1/qualifications/{id}"]
    seen, found = set(ahead), []
    shared_app().state.context = context
    with serving(shared_app()) as client:
        while ahead:
            answer = client.get(address := ahead.pop(), headers=headers)
            assert answer.status_code < 500, address
            found += [address] * (SECRET in answer.text)
            links = map(unescape, re.findall(r'href="(/[^"?#]*)', answer.text))
            ahead += (new := {link for link in links if "static" not in link} - seen)
            seen |= new
    return found


def bearer(context, role, scope=None):
    return {"Authorization": f"Bearer {create_token(context, role, role, scope)}"}


def test_what_check_stored_needs_the_operators_sign_in(project):
    project.start()
    project.pull(1, {"tool": tool(f"echo error: {SECRET}; exit 1")})
    assert project.check(1)["verdict"] == "fail"
    with ServiceContext(Settings(home=project.home)) as context:
        assert showing(context, {}) == showing(context, bearer(context, Role.VIEWER)) == []
        assert len(showing(context, bearer(context, Role.ADMIN))) > 3


def test_another_private_repositorys_code_shows_only_while_it_is_shared(project, tmp_path):
    (tmp_path / "other").mkdir()
    gears = Project(tmp_path / "other")
    gears.start()
    gears.pull(7, {"api": f"error: {SECRET}\n"})
    project.start()
    prints = tool("cat ${0%/*}/.prerequisites/*/*/api; exit 1")
    project.pull(1, {"tool": prints}, body=f"Depends on {GEARS}#7")
    office = Office(project)
    with office.context as context, office.working():
        register(context, NAME, str(project.path), private=True)
        register(context, GEARS, str(gears.path), private=True)
        reader = bearer(context, Role.VIEWER, NAME)
        announce_elsewhere(office, gears, GEARS, 7)
        office.announce(1)
        [reason] = office.verdict(1).reasons
        assert f"`stackqual repo share {GEARS} --reader {NAME}`" in reason.next_step
        assert showing(context, reader) == []

        share(context, GEARS, NAME)
        judged = office.verdict(1)
        assert judged.verdict == "fail"
        freeze_reference(context, NAME, "kept", judged.id, "", "maintainer")
        reference = f"/api/v1/repos/{NAME}/references/kept"
        assert {reference, f"/{NAME}/pull/1"} < set(showing(context, reader, reference))

        office.set_state(1, "CLOSED")
        unshare(context, GEARS, NAME)
        assert showing(context, reader, reference) == []
        assert showing(context, bearer(context, Role.ADMIN))
