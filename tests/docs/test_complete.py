"""The manual has everything that a user can set or be told, and its generated pages are current."""

import re

import pytest

from docs.generate import generated_files
from stackqual.gates.policy_schema import policy_schema
from stackqual.gates.registry import KINDS
from tests.docs.manual import NAMES, page


def test_the_generated_pages_are_current():
    files = generated_files().items()
    assert [path.name for path, text in files if path.read_text() != text] == [], "Run `make docs`."


@pytest.mark.parametrize("kind", KINDS)
def test_the_section_of_a_gate_kind_names_all_of_its_keys(kind):
    keys = policy_schema()["definitions"][KINDS[kind].__name__]["properties"]
    assert keys.keys() - {*page(f"docs/reference/policy-keys.md#{kind}").spans} <= {"kind"}


def test_the_gate_kinds_are_those_of_the_table_and_each_has_a_section():
    gates = page("docs/reference/gates.md")
    links = (re.match(r"\[`(\w+)`\]\((#\1|\1\.md)\)", row[0]) for row in gates.rows)
    assert {found[1] for found in links if found} == KINDS.keys()


def test_the_readme_links_to_every_page():
    assert {name for name in NAMES if name.startswith("docs/")} - {
        *page("README.md").links
    } == set()
