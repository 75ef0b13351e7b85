"""What was released keeps working: commands, options, settings, defaults and JSON fields."""

import json
from copy import deepcopy

import pytest

from tests.cli import released
from tests.released.upgrades import unannounced
from tests.support.project import NAME, Project

RELEASED = json.loads(released.FIXTURE.read_text())


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    return released.outputs(Project(tmp_path_factory.mktemp("released")))


def test_commands_and_settings():
    assert unannounced(released.broken(RELEASED["commands"], released.commands())) == []
    assert unannounced(released.broken(RELEASED["settings"], released.settings())) == []


def test_json_fields(printed):
    assert unannounced(released.broken(RELEASED["json"], released.fields(printed))) == []


def test_the_operators_lists(printed):
    [repository], [token] = printed["repo list"]["items"], printed["token list"]["items"]
    assert (repository["name"], repository["default_branch"]) == (NAME, "work")
    assert (repository["private"], repository["policy"]) == (False, None)
    assert (token["name"], token["role"], token["scope"], token["gates"]) == (
        "ci",
        "viewer",
        NAME,
        [],
    )
    assert (printed["gc"]["dry_run"], printed["gc"]["qualifications"]) == (False, 0)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda now: now.pop("gc"), ["gc is gone"]),
        (lambda now: now["check"].pop("--probe"), ["check --probe is gone"]),
        (
            lambda now: now["serve"]["--port"].update(default=80),
            ["serve --port default was 8000 and is 80"],
        ),
        (
            lambda now: now["token create"]["--role"]["choices"].remove("admin"),
            ["token create --role choices lacks admin"],
        ),
        (lambda now: now["gc"].update({"--a": {"required": True}}), ["gc --a is new and required"]),
        (lambda now: now["gc"].update({"--a": {"required": False}}), []),
        (lambda now: now["repo add"]["--url"].update(required=False), []),
        (lambda now: now["token create"]["--role"]["choices"].append("guest"), []),
        (lambda now: now.update(new={"--a": {"required": True}}), []),
    ],
)
def test_only_a_change_that_breaks_a_script_is_refused(change, said):
    change(now := deepcopy(RELEASED["commands"]))
    assert list(released.broken(RELEASED["commands"], now)) == said
