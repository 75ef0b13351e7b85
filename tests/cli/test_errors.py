"""Errors have one shape, and no error ends as a PASS or a FAIL would."""

import json
import os
import shlex

import pytest

from stackqual.cli import admin
from stackqual.cli.main import run
from stackqual.core.errors import MachineFaultError
from stackqual.settings import unknown_variables


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("chek", "stackqual has no command 'chek'. Did you mean check?"),
        ("CHECK", "stackqual has no command 'CHECK'. Did you mean check?"),
        ("list", "stackqual has no command 'list'. Did you mean repo list or token list?"),
        ("repo ad", "repo has no command 'ad'. Did you mean add?"),
        ("\x1b[2J", "stackqual has no command '\\x1b[2J'. See `stackqual --help`."),
        ("--verison", "stackqual has no option --verison. Did you mean --version?"),
        ("check --jsno", "check has no option --jsno. Did you mean --json?"),
        ("check --mark=x", "check has no option --mark. Did you mean --markdown?"),
        ("check --force", "check has no option --force. See `stackqual check --help`."),
        ("--home h check", "--home belongs after the command's name. See `stackqual --help`."),
        ("check a b --json", "check did not expect 'b'. See `stackqual check --help`."),
        ("check --base", "Option '--base' requires an argument. See `stackqual check --help`."),
        ("repo add a/b", "repo add needs --url GIT_URL. See `stackqual repo add --help`."),
        ("backup", "backup needs DIR. See `stackqual backup --help`."),
        ("check ''", "PULL cannot be empty."),
        ("stack --home ''", "--home cannot be empty."),
        ("check --start a --start=", "--start cannot be empty."),
        ("token link --url x", "--url must be an address such as https://stackqual.example.com."),
        ("serve --port x", "--port should be a valid integer."),
        ("worker --slots 0", "--slots should be greater than or equal to 1."),
        ("completion tcsh", "SHELL: 'tcsh' is not one of 'bash', 'zsh', 'fish'."),
    ],
)
def test_wrong_use_is_one_line_on_standard_error(typed, said, capsys):
    assert run(shlex.split(typed)) == 2
    assert tuple(capsys.readouterr()) == ("", f"error: {said}\n")


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (MachineFaultError("The disk is gone."), "The disk is gone."),
        (PermissionError(13, "Permission denied", "/x"), "/x: Permission denied."),
        (BrokenPipeError(32, "Broken pipe"), "Broken pipe."),  # Typer would end these two with 1.
        (EOFError(), "stackqual could not finish because of a bug of its own: EOFError()"),
    ],
)
def test_whatever_else_goes_wrong_is_inconclusive(error, said, capsys, monkeypatch):
    def broken(home):
        raise error

    monkeypatch.setattr(admin, "open_context", broken)
    assert run(["token", "list", "--json"]) == 3
    out, errors = capsys.readouterr()
    assert (out, errors.splitlines()[-1]) == ("", f"error: {said}")
    assert ("Traceback" in errors) == ("a bug" in said)


def test_only_a_variable_that_nothing_reads_is_unknown(monkeypatch):
    names = ("stackqual_slots", "STACKQUAL_SANBOX", "STACKQUAL_MINE", "STACKQUAL_ZZZ", "STACKQUALS")
    given = dict.fromkeys(names, "1") | {"STACKQUAL_PASS_ENV": "CC,STACKQUAL_MINE"}
    monkeypatch.setattr(os, "environ", given)
    assert unknown_variables() == {
        "STACKQUAL_SANBOX": "Did you mean STACKQUAL_SANDBOX?",
        "STACKQUAL_ZZZ": "See docs/reference/settings.md.",
    }


def test_a_misspelt_variable_is_named_but_not_its_value(project):
    project.env |= {"STACKQUAL_WEBHOK_SECRET": "hush"}
    said = "STACKQUAL_WEBHOK_SECRET is not a setting, and is ignored."
    advice = "Did you mean STACKQUAL_WEBHOOK_SECRET?"
    done = project.run("token", "list", "--json")
    assert (done.returncode, done.stderr) == (0, f"warning: {said} {advice}\n")

    first = json.loads(project.run("doctor", "--json").stdout)["diagnoses"][0]
    assert (first["status"], first["message"], first["next_step"]) == ("warning", said, advice)

    project.env |= {"STACKQUAL_LOG_FORMAT": "json"}
    records = [*map(json.loads, project.run("scheduler").stderr.splitlines())]
    assert [record["level"] for record in records] == ["WARNING", "ERROR"]
    assert records[0]["message"] == f"{said} {advice}"
