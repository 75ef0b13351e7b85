"""The benchmark of wrong verdicts still plants its cases, asks the program, and can say no."""

import json
from collections import Counter

import pytest

from benchmarks.verdicts.__main__ import main
from benchmarks.verdicts.cases import Form, Truth, plan
from benchmarks.verdicts.families import FAMILIES

PAIR = ["--only", "drops_the_wait", "--only", "warns_about_an_item", "--jobs", "1"]


def run(folder, *arguments):
    status = main([*map(str, arguments), "--json", str(folder / "results.json")])
    [results] = json.loads((folder / "results.json").read_text()).values()
    return status, results


def always(folder, verdict, code=None, status=0):
    """The options for a program that gives one answer to everything."""
    document = {"state": "finished", "verdict": verdict, "stack_verdict": verdict, "notes": []}
    document["reasons"] = [{"code": code, "message": "Always."}] if code else []
    program = folder / "stackqual"
    program.write_text(f"#!/bin/sh\necho '{json.dumps(document)}'\nexit {status}\n")
    program.chmod(0o755)
    return ["--cold", "--program", program]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_seed_gives_enough_cases_and_every_form(seed):
    cases = [case for family in FAMILIES for case in plan(family, seed)]
    truths = Counter(case.form.truth for case in cases)
    assert min(truths[Truth.DEFECT], truths[Truth.HARMLESS]) >= 300
    assert len({case.id for case in cases}) == len(cases)
    members = (getattr(family, name) for family in FAMILIES for name in dir(family))
    assert {one for one in members if isinstance(one, Form)} == {case.form for case in cases}


def test_a_sample_gets_the_right_verdicts(tmp_path):
    status, results = run(tmp_path, *PAIR)
    verdicts = {(one["truth"], one["answer"]["verdict"]) for one in results}
    assert (status, verdicts) == (0, {("defect", "fail"), ("harmless", "pass")})


def test_each_quick_family_plants_a_case(tmp_path):
    names = {family.family for family in FAMILIES} - {"service", "googletest"}
    chosen = [word for name in names for word in ("--only", name)]
    _, results = run(tmp_path, *chosen, "--sample", 1, *always(tmp_path, "pass"))
    assert {one["family"] for one in results} == names


@pytest.mark.parametrize(
    ("answer", "outcomes"),
    [
        (("pass", None, 0), {"false PASS", "right"}),
        (("fail", "build_failed", 1), {"wrong reason", "false FAIL"}),
        (("inconclusive", "policy_invalid", 3), {"wrong reason", "needless INCONCLUSIVE"}),
        (("pass", None, 2), {"no verdict"}),
    ],
)
def test_a_program_with_one_answer_misses_the_targets(tmp_path, answer, outcomes):
    status, results = run(tmp_path, *PAIR, *always(tmp_path, *answer))
    assert (status, {one["outcome"] for one in results}) == (1, outcomes)
