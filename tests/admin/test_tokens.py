"""A token ends at its expiry, and no restore brings one back by itself."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from stackqual.admin import access
from stackqual.admin.access import (
    create_token,
    holder_of,
    list_tokens,
    parse_expiry,
    resume_tokens,
    revoke_token,
)
from stackqual.admin.backup import back_up
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.roles import Role
from stackqual.db.columns import now
from stackqual.db.tables import TokenRow
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings


def test_a_restore_on_a_new_machine_revives_no_token_session_or_link(office, project, tmp_path):
    context = office.context
    kept, leaked = (create_token(context, name, Role.ADMIN) for name in ("kept", "leaked"))
    unused, used = (access.operator_link(context, "").partition("=")[2] for _ in range(2))
    cookie = access.sign_in_operator(context, used)
    back_up(context, tmp_path / "backup")
    revoke_token(context, "leaked")

    home = tmp_path / "new machine"
    said = " ".join(project.run("restore", tmp_path / "backup", "--home", home).stdout.split())
    assert all(words in said for words in ("kept", "leaked", "`stackqual token resume NAME`"))
    with ServiceContext(Settings(home=home)) as restored:
        assert holder_of(restored, kept) is holder_of(restored, leaked) is None
        assert access.signed_in(restored, cookie) is None
        assert access.sign_in_operator(restored, unused) is None
        with pytest.raises(NotFoundError, match="kept"):
            resume_tokens(restored, ["leaked", "kpet"])
        assert project.run("token", "resume", "kept", "--home", home).returncode == 0
        assert (holder_of(restored, kept).name, holder_of(restored, leaked)) == ("kept", None)


def test_a_token_works_until_it_expires(on_both, office):
    context = office.context
    lasting = create_token(context, "lasting", Role.VIEWER)
    brief = create_token(context, "brief", Role.VIEWER, expires_at=parse_expiry("1h"))
    assert holder_of(context, brief)
    with context.database.write() as session:
        session.execute(update(TokenRow).filter_by(name="brief").values(expires_at=now()))
    assert (holder_of(context, brief), holder_of(context, lasting).name) == (None, "lasting")
    assert {t.name: t.state for t in list_tokens(context)}["brief"] == "expired"
    with pytest.raises(StackqualError, match="has expired"):
        resume_tokens(context, ["brief"])


@pytest.mark.sqlite
def test_the_list_shows_the_expiry(project):
    project.run("token", "create", "ci", "--role", "viewer", "--expires", "2999-01-31")
    [token] = json.loads(project.run("token", "list", "--json").stdout)["items"]
    assert (token["expires_at"][:16], token["state"]) == ("2999-01-31T00:00", "active")


def test_an_expiry_is_a_span_or_a_moment():
    assert timedelta(days=89) < parse_expiry("90d") - now() <= timedelta(days=90)
    assert parse_expiry("2999-01-31T02:00+02:00") == datetime(2999, 1, 31, tzinfo=UTC)


@pytest.mark.parametrize(
    "text", ["", "90", "-1d", "0d", "9" * 30 + "d", "2001-01-01", "2999-02-30"]
)
def test_a_mistaken_expiry_is_refused(text):
    with pytest.raises(StackqualError, match="--expires"):
        parse_expiry(text)
