import copy
import json
import random
import re
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from typer.testing import CliRunner

from stackqual.cli.main import app
from stackqual.core.errors import PolicyError
from stackqual.gates.policy_file import policy_from
from stackqual.gates.registry import KINDS

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/policy.schema.json").read_text())
VALIDATOR = Draft7Validator(SCHEMA)
TABLES = [SCHEMA, *(table for table in SCHEMA["definitions"].values() if "title" in table)]
KEYS = sorted({key for table in TABLES for key in table["properties"]})
FILES = [*sorted(ROOT.glob("examples/*/stackqual.toml")), *ROOT.glob("app/**/main/stackqual.toml")]
VALUES = [
    *("word", "", "full", "elf", "lower", "tests", "refused", "8GiB", "8 mb", "90%", "3", "true"),
    *(True, 0, 1, 3, -1, 300, 10**7, 0.5, 0.9, 2.5),
    *([], ["word"], ["elf"], [1, 2], [True], [["word"]], [{}], [{"never": "word"}]),
    *({}, {"word": 1}, {"exit": 3}, {"exit": ["3"]}, {"ulp": 1}, {"a b": 1}, {"word": "lower"}),
]
# What takes two keys, a look at another table, or the parsing of a regex, to know.
BEYOND_A_SCHEMA = re.compile(
    r"p: (\S+ names '.*which does not exist|\S+ is used by no gate"
    r"|(gates\.[\w-]+(\.(tolerance|refused|infrastructure)|\.\w+\[\d+\])?|require\[\d+\]"
    r"|builds\.\w+\.infrastructure) (?!is |should )"
    r"|gates\.[\w-]+\.disassembler would|gates\.[\w-]+\.metrics\.\w+ needs exactly one group)"
)


def documented():
    for page in sorted(
        [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")]
    ):
        for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S):
            tables = tomllib.loads(block)
            # The guide's kind is not a real one, and some blocks are other programs' files.
            if page.name != "contributing.md" and tables.keys() & SCHEMA["properties"].keys():
                yield tables


def completed(fragment):
    """A page may show a few keys of a gate that the reference's example has in full."""
    example = re.search(
        r"```toml\n(.*?)```", (ROOT / "docs/reference/policy.md").read_text(), re.S
    )[1]
    whole = tomllib.loads(example)
    gates = {
        name: gate if "kind" in gate else whole["gates"][name] | gate
        for name, gate in fragment.get("gates", {}).items()
    }
    return {"corpora": whole["corpora"]} | fragment | {"gates": gates}


def policies():
    return [*(tomllib.loads(file.read_text()) for file in FILES), *map(completed, documented())]


def mistakes(tables):
    try:
        policy_from(tables, "p")
    except PolicyError as error:
        return str(error).splitlines()
    return []


def tables_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value:
        if isinstance(inner, dict | list):
            yield from tables_in(inner)


def mutated(policy, chance):
    policy = copy.deepcopy(policy)
    table = chance.choice(list(tables_in(policy)))
    present = chance.choice([*table] or KEYS)
    own = KINDS[table["kind"]].policy_keys() if "kind" in table else KEYS
    match chance.randrange(6):
        case 0:
            table.pop(present, None)
        case 1:
            table[present.title()] = table.pop(present, 1)
        case way:
            key = chance.choice({2: KEYS, 3: [present]}.get(way, own))
            table[key] = chance.choice(VALUES)
    return policy


def test_the_committed_schema_is_what_the_command_prints():
    printed = json.loads(CliRunner().invoke(app, ["schema", "--home", "unused"]).stdout)
    assert printed == SCHEMA, "run: stackqual schema > docs/policy.schema.json"
    Draft7Validator.check_schema(SCHEMA)


def test_every_key_is_described_and_every_default_is_valid():
    for table in TABLES:
        assert table["additionalProperties"] is False
        for key, about in table["properties"].items():
            assert about.get("description"), f"{key} of {table['title']} needs a docstring"
            if "default" in about:
                VALIDATOR.evolve(schema=about).validate(about["default"])


def test_every_policy_that_we_show_is_valid():
    shown = policies()
    assert {gate["kind"] for policy in shown for gate in policy["gates"].values()} == set(KINDS)
    for policy in shown:
        VALIDATOR.validate(policy)


@pytest.mark.parametrize(
    "keys",
    [
        'paths = "src"\nworker = "gpu"\nchecks = "elf"\nrefused = { exit = 3 }',
        'memory = "1.5 gb"\noutput_limit = 4096\nenv = { A = 1, B = true }',
        'matrix = { n = [1, 2.5, "x", true] }\nrules = [{ never = "x", when = { n = 1 } }]',
    ],
)
def test_lenient_forms(keys):
    gate = 'kind = "rewriter"\ncorpus = "c"\nrun = "x {input} {n}"\n'
    policy = tomllib.loads(f'corpora.c.path = "c"\n[gates.g]\n{gate}{keys}')
    assert mistakes(policy) == []
    VALIDATOR.validate(policy)


def test_schema_and_reader_agree_on_mutations():
    chance, seen = random.Random(8), set()
    # One gate at a time, since the validator is slow.
    seeds = [
        policy | {"gates": {name: gate}, "require": [{"paths": ["a"], "gates": [name]}]}
        for policy in policies()
        for name, gate in policy["gates"].items()
    ]
    for _ in range(500):
        policy = mutated(chance.choice(seeds), chance)
        found, valid = mistakes(policy), VALIDATOR.is_valid(policy)
        seen.add(valid)
        if valid:
            assert [line for line in found if not BEYOND_A_SCHEMA.match(line)] == [], policy
        else:
            assert found, policy
    assert seen == {True, False}
