"""The manual names everything that a user can set or be told, and its examples parse."""

import re
from pathlib import Path

import pytest

from stackqual.domain.builds import Build
from stackqual.domain.corpora import Corpus
from stackqual.domain.policy import Policy, Requirement
from stackqual.domain.reasons import Code
from stackqual.gates.policy_file import parse_policy
from stackqual.gates.registry import KINDS
from stackqual.settings import Settings

ROOT = Path(__file__).parents[1]


def undocumented(page, names):
    text = "".join(path.read_text() for path in (ROOT / "docs").glob(page))
    return [name for name in names if f"`{name}`" not in text]


def test_every_reason_code():
    assert undocumented("verdicts.md", Code) == []


def test_every_setting():
    assert (
        undocumented("commands.md", [f"STACKQUAL_{n.upper()}" for n in Settings.model_fields]) == []
    )


def test_every_policy_key():
    tables = (Policy, Requirement, Build, Corpus, *KINDS.values())
    keys = [field.alias or name for t in tables for name, field in t.model_fields.items()]
    assert undocumented("*.md", [*keys, *KINDS]) == []


@pytest.mark.parametrize("page", ["README.md", "docs/policy.md"])
def test_the_example_policy_parses(page):
    example = re.search(r"```toml\n(.*?)```", (ROOT / page).read_text(), re.S)[1]
    assert parse_policy(example, page).gates


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
