"""Adds the example kind from docs/contributing.md as that page says, and changes nothing else."""

import json
import re
import sys
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from typer.testing import CliRunner

from stackqual.cli.main import app
from stackqual.core.errors import PolicyError
from stackqual.gates.policy_file import parse_policy
from stackqual.gates.policy_schema import policy_schema
from stackqual.gates.registry import KINDS
from stackqual.qualifications.exports import as_report
from stackqual.web.app import create_app
from stackqual.web.pages import rendering
from tests.support.project import NAME, tool
from tests.support.rack import Rack
from tests.web.site import Site, serving, text

GUIDE = Path(__file__).parents[2] / "docs/contributing.md"
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.S))
BLOATS = tool('case "$1" in */b.txt) head -c 1500 /dev/zero > "$2"; exit;; esac')


@pytest.fixture
def registered(tmp_path, monkeypatch):
    (tmp_path / "size.py").write_text(BLOCKS["python"])
    monkeypatch.syspath_prepend(tmp_path)
    [(name, kind)] = eval(f"{{{BLOCKS['text']}}}", vars(__import__("size"))).items()
    monkeypatch.setitem(KINDS, name, kind)
    (tmp_path / "gates").mkdir()
    (tmp_path / f"gates/{name}.html").write_text(BLOCKS["html"])
    loader = rendering.template_environment().loader
    monkeypatch.setattr(loader, "searchpath", [*loader.searchpath, str(tmp_path)])
    yield
    del sys.modules["size"]
    parse_policy.cache_clear()


def test_it_is_read_and_in_the_schema(registered):
    schema = policy_schema()
    Draft7Validator(schema).validate(tomllib.loads(BLOCKS["toml"]))
    budget = schema["definitions"]["SizeGate"]["properties"]["budget"]
    assert budget["description"] == "The largest size that one output may have."
    with pytest.raises(PolicyError, match=r"Did you mean budget\?"):
        parse_policy(BLOCKS["toml"].replace("budget", "budgte"), "p")


@pytest.mark.sqlite
def test_it_judges_pulls_and_is_shown_waived_and_reproduced(registered, project):
    project.start(BLOCKS["toml"])
    with Rack(project) as rack:
        rack.worker("one")
        rack.open(1)
        rack.open(2, {"tool": BLOATS})
        good, bad = rack.settle(1), rack.settle(2)
        assert (good.verdict, bad.verdict) == ("pass", "fail")
        assert "b.txt. Cause: 476 bytes over budget" in bad.reasons[0].message
        assert "| `weight` | fail | 3 | 1 |" in as_report(bad)

        with serving(create_app(rack.context)) as client:
            site = Site(rack.context, client)
            said = "Size No output is further over budget than on the baseline."
            assert said in text(site.get(f"/{NAME}/pull/1"))
            gate = f"/qualifications/{bad.id}/gates/weight"
            page = text(site.get(gate))
            assert "2 ok, 1 regressed, 0 unknown of 3" in page
            assert "Each output may have 1,024 bytes." in page
            item = site.get(f"{gate}/item?path=b.txt", headers=site.session(None))
            assert "gate=weight&amp;item=b.txt#waive" in item.text

            waiver = {"gate": "weight", "items": ["b.txt"], "reason": "Meant.", "head": bad.head}
            where = f"/api/v1/repos/{NAME}/pulls/2/waivers"
            assert site.post(where, json=waiver, headers=site.bearer("maintainer")).is_success
        assert rack.settle(2).verdict == "pass"

    words = ["repro", "2", "--name", NAME, "--item", "b.txt", "--home", str(project.home), "--json"]
    done = CliRunner().invoke(app, words, env={"STACKQUAL_SANDBOX": "off"}, catch_exceptions=False)
    assert (done.exit_code, json.loads(done.stdout)["reproduced"]) == (1, True)


def test_each_kind_has_words_of_its_own():
    assert len({kind.about.title for kind in KINDS.values()}) == len(KINDS)
