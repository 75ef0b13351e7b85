"""The manual has all that a user can set or be told, in the place where they would look."""

import re

import pytest

from stackqual.domain.reasons import Code
from stackqual.gates.items import ItemGate
from stackqual.gates.policy_schema import policy_schema
from stackqual.gates.registry import KINDS
from stackqual.settings import Settings
from tests.cli.program import COMMANDS
from tests.docs.manual import NAMES, page

SCHEMA = policy_schema()
TABLES = SCHEMA["definitions"]
OF_COMMANDS, OF_GATES = "docs/policy.md#commands", "docs/policy.md#gates"
BORROWS = {"repro": "check", "bisect": "repro", "restack": "check", "stack": "check"}
"""Whose options the manual says that a command takes too."""


def in_code(cell):
    return re.findall(r"`([^`]+)`", cell)


def defined(*sections):
    """The other cells of each name in the first column of a table."""
    rows = [row for section in sections for row in page(section).rows]
    return {name: rest for first, *rest in rows for name in in_code(first)}


def test_the_reason_codes_are_those_of_the_tables():
    assert {*defined("docs/verdicts.md#reasons", "docs/verdicts.md#notes")} == {*Code}


def test_the_settings_are_those_of_the_table_with_their_defaults():
    rows = defined("docs/commands.md#settings")
    fields = {f"STACKQUAL_{name.upper()}": field for name, field in Settings.model_fields.items()}
    assert rows.keys() == fields.keys()
    for name, field in fields.items():
        if isinstance(field.default, int | float):
            assert rows[name][0] == f"{field.default:g}", name


def test_the_gate_kinds_are_those_of_the_table_and_each_has_a_section():
    gates = page("docs/gates.md")
    links = (re.match(r"\[`(\w+)`\]\((#\1|\1\.md)\)", row[0]) for row in gates.rows)
    assert {found[1] for found in links if found} == KINDS.keys()


def words_of(node):
    """The keys of a table and of the tables in it, and the values of those that have a few."""
    if isinstance(node, list):
        for inner in node:
            yield from words_of(inner)
    elif isinstance(node, dict):
        if (name := node.get("$ref", "").rpartition("/")[2]) not in ("", "Gate"):
            yield from words_of(TABLES[name])
        if len(values := node.get("enum", ())) < 10:  # The dtypes are given by family.
            yield from values
        yield from node.get("properties", ())
        for key, inner in node.items():
            if key != "definitions":
                yield from words_of([*inner.values()] if key == "properties" else inner)


def undocumented(table, *sections):
    spans = [span for section in sections for span in page(section).spans]
    named = {*spans, *re.findall(r"(\w+) = ", " ".join(spans))}
    return sorted({*words_of(table)} - named)


def test_every_key_outside_a_gate():
    assert {*undocumented(SCHEMA, "docs/policy.md")} - KINDS.keys() == set()
    assert undocumented(TABLES["Build"], "docs/policy.md#builds", OF_COMMANDS) == []
    assert undocumented(TABLES["Corpus"], "docs/policy.md#corpora") == []


@pytest.mark.parametrize("kind", KINDS)
def test_every_key_of_a_gate(kind):
    table = TABLES[KINDS[kind].__name__]
    own = [kind, *(["corpus"] if issubclass(KINDS[kind], ItemGate) else [])]
    own += ["rules", "disassembly"] if "rules" in table["properties"] else []
    pages = ["docs/tests.md"] if kind == "tests" else [f"docs/gates.md#{name}" for name in own]
    sections = [OF_COMMANDS, OF_GATES, "docs/verdicts.md#failing-on-both-sides", *pages]
    assert undocumented(table, *sections) == []


def described(command):
    """Its row in the list of commands, and the sections of that page which the row links to."""
    rows = page("docs/commands.md").rows
    [row] = [" ".join(row) for row in rows if re.search(f"`stackqual {command}[ `]", row[0])]
    linked = [page(f"docs/commands.md#{anchor}").text for anchor in re.findall(r"\(#(.+?)\)", row)]
    return " ".join([row, *linked, described(BORROWS[command]) if command in BORROWS else ""])


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_and_option(command):
    options = {name for one in COMMANDS[command].params for name in one.opts + one.secondary_opts}
    named = {"--home", *re.findall(r"--[\w-]+", described(command))}
    named |= {"--json"} if command in defined("docs/commands.md#output") else set()
    assert {name for name in options if name.startswith("--")} - named == set()


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((docs/[\w-]+\.md)\)", " ".join(r[0] for r in page("README.md").rows))
    assert sorted(listed) == [name for name in NAMES if name.startswith("docs/")]
