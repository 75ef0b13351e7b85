"""Help as a stranger reads it."""

import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from importlib.metadata import version

import pytest
import typer

from stackqual.cli import help
from stackqual.cli.main import run
from tests.cli.program import COMMANDS, PAGES, parse

HEAVY = {"pydantic", "sqlalchemy", "fastapi", "celery", "numpy", "pygit2", "httpx", "jinja2"}


def calls(examples):
    """The arguments of each call of stackqual, up to a pipe, a redirection or a bracket."""
    for line in examples.splitlines():
        if not line.startswith("#") and (found := re.search(r"(?:^|[ (])stackqual (.*)", line)):
            yield shlex.split(re.split(r' [|>&]|(?<=sh)\)"', found[1])[0], comments=True)


@pytest.mark.parametrize("name", PAGES)
def test_a_page_fits_80_columns_and_its_examples_parse(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert run([*name.split(), "--help"]) == 0
    page, errors = capsys.readouterr()
    assert (page.startswith(f"Usage: stackqual {name}"), errors) == (True, "")
    assert max(map(len, page.splitlines())) <= 80
    assert "\nExamples:\n" in page
    assert " None" not in page

    shown = list(calls(help.examples(PAGES[name])))
    assert any(" ".join(words).startswith(name) for words in shown)
    for words in shown:
        if "--help" in words:
            with pytest.raises(typer.Exit):
                parse(words)
        else:
            parse(words)


def test_the_first_page_says_where_to_begin_and_has_a_line_for_each_command(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert run([]) == 2
    page = capsys.readouterr().err
    assert re.search(r"Begin here:\n  demo .*\n  init .*\n  check ", page)
    for name, command in COMMANDS.items():
        assert re.search(rf"^  {name} +{re.escape(help.summary(command))}$", page, re.M), name


def test_every_command_takes_home_and_explains_each_option():
    for name, command in COMMANDS.items():
        assert any("--home" in param.opts for param in command.params), name
        for param in command.params:
            assert param.hidden or param.help.endswith("."), (name, param.name)


def test_an_option_takes_the_same_kind_of_value_everywhere():
    kinds = defaultdict(set)
    for command in COMMANDS.values():
        for param in command.params:
            if param.param_type_name == "option":
                kinds[param.opts[0]].add(help.parameter_label(param))
    # Only `repo add` names a repository's address, and not the service's.
    assert kinds.pop("--url") == {"--url URL", "--url GIT_URL"}
    assert {name: labels for name, labels in kinds.items() if len(labels) > 1} == {}


def test_help_and_the_version_import_no_heavy_library():
    asked = [["--version"], *([*name.split(), "--help"] for name in PAGES)]
    script = (
        "import json, sys; from stackqual.cli.main import run\n"
        f"codes = {{run(words) for words in {asked}}}\n"
        "json.dump([[*codes], [*sys.modules]], sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    codes, modules = json.loads(done.stderr)
    assert (codes, HEAVY & set(modules)) == ([0], set())
    assert done.stdout.startswith(f"stackqual {version('stackqual')}\nUsage: ")
