"""The ``--pulls`` file, as people make and save it."""

import json

import pytest

from stackqual.core.errors import StackqualError
from stackqual.github.payloads import FIELDS, read_pull_list

ENTRY = {
    "author": {"id": "U_1", "is_bot": False, "login": "author", "name": ""},
    "baseRefName": "main",
    "body": "Café\r\nDepends on #1",
    "comments": [{"id": "IC_1", "author": {"login": "author"}, "body": "Depends on #2"}],
    "headRefName": "work",
    "headRefOid": "3a" * 20,
    "isCrossRepository": True,
    "isDraft": True,
    "mergeCommit": None,
    "number": 3,
    "state": "OPEN",
    "title": "Add it",
}
PRINTED = json.dumps([ENTRY], ensure_ascii=False)


def read(content):
    content = content if isinstance(content, bytes) else content.encode()
    return read_pull_list(content, "pulls.json", "acme/widgets")


@pytest.mark.parametrize(
    "text",
    [
        PRINTED,
        "\ufeff\r\n" + json.dumps([ENTRY], indent=2).replace("\n", "\r\n"),
        PRINTED.replace("OPEN", "open").replace("3a", "3A"),
        json.dumps([ENTRY, ENTRY | {"labels": []}]),
    ],
    ids=["plain", "windows", "case", "repeated"],
)
def test_it_is_read_however_it_is_saved(text):
    [pull] = read(text)
    assert (pull.name, pull.state, pull.head) == ("acme/widgets#3", "open", "3a" * 20)
    assert (pull.body, pull.draft, pull.from_fork) == ("Café\r\nDepends on #1", True, True)
    assert [comment.body for comment in pull.comments] == ["Depends on #2"]


@pytest.mark.parametrize("field", [field for field in FIELDS.split(",") if field != "title"])
def test_a_field_that_was_left_out_is_never_assumed(field):
    with pytest.raises(StackqualError, match=rf"entry 2 lacks {field}\. .* --json {FIELDS}`"):
        read(json.dumps([ENTRY, {key: ENTRY[key] for key in ENTRY if key != field}]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n", "is empty"),
        (PRINTED[:-20], "is cut short"),
        (PRINTED.encode("utf-16"), "is not UTF-8 .* PowerShell"),
        (f"{json.dumps(ENTRY)}\n" * 2, "jq -s flatten"),
        (PRINTED * 2, "jq -s flatten"),
        (json.dumps(ENTRY), "one object, not a list"),
        ("3\tAdd it\twork\tOPEN", r"Invalid JSON, as it starts with '3\\tAdd"),
        (PRINTED[:-1] + ",]", "Invalid JSON: trailing comma"),
        ('[{"number": 3, "body": null, "state": "open"}]', "lacks isDraft, baseRefName, "),
        (json.dumps([ENTRY | {"comments": [{"body": ""}]}]), "lacks comments.0.author"),
        (json.dumps([ENTRY | {"author": {"name": "A"}}]), "lacks author.login"),
        (json.dumps([ENTRY | {"state": "DRAFT"}]), "entry 1: state: Input should be 'open'"),
        ("[3]", "entry 1: Input should be an object"),
        (json.dumps([ENTRY, ENTRY | {"body": ""}]), "pull 3 twice"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_anything_else_is_refused_with_its_cause(content, cause):
    with pytest.raises(StackqualError, match=rf"^pulls\.json.*{cause}"):
        read(content)
