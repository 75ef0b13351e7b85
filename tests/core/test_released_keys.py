"""An upgrade must find the evidence that a release has stored.

Under other keys no verdict is wrong. But gates run again, references and verified repairs lose
their results, and retention removes those. ``digest`` says how to add a field and keep the keys.
"""

import pytest
from pydantic import Field, create_model
from sqlalchemy import select

from stackqual.core.walk import walk
from stackqual.db.tables import QualificationRow
from stackqual.gates.policy_file import parse_policy
from stackqual.gates.registry import KINDS
from stackqual.github.context import ServiceContext
from stackqual.qualifications.advance import facts_of
from tests.released.test_service import released, settings  # noqa: F401

pytestmark = pytest.mark.sqlite


def wanted_again(context):
    parse_policy.cache_clear()
    finished = select(QualificationRow).where(QualificationRow.verdict == "pass")
    with context.database.read() as session:
        wants = [walk(facts_of(context, session, row)).needed for row in session.scalars(finished)]
    parse_policy.cache_clear()
    assert wants
    return {want.purpose for some in wants for want in some}


def test_no_gate_that_a_release_has_passed_would_run_again(settings, monkeypatch):  # noqa: F811
    with ServiceContext(settings) as context:
        assert wanted_again(context) == set()

        plain = KINDS["corpus"]
        left_out = Field(None, exclude_if=lambda value: value is None)
        for default, moves_keys in (None, True), (left_out, False):
            grown = create_model("Grown", __base__=plain, later=(int | None, default))
            monkeypatch.setitem(KINDS, "corpus", grown)
            assert bool(wanted_again(context)) == moves_keys
