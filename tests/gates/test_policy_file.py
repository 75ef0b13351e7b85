import pytest

from stackqual.domain.errors import PolicyError
from stackqual.gates.policy_file import parse_policy, policy_text
from stackqual.gates.registry import gate_from

CORPUS = '[corpora.objects]\npath = "corpus"\n'
GATE = CORPUS + '[gates.g]\nkind = "corpus"\ncorpus = "objects"\nrun = "tool {input}"\n'
NUMERICAL = GATE.replace('"corpus"\ncorpus', '"numerical"\ncorpus') + 'format = "text"\n'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[gate.x]", "gate is not a known key. Did you mean gates?"),
        ("[gates.x", "is not valid TOML"),
        ("gates = 3", "gates should be a table"),
        ('[gates]\nkind = "command"', "gates.kind should be a table, written [gates.NAME]."),
        ('[gates.x]\nrun = "y"', "gates.x.kind is missing. Use benchmark, command,"),
        ('[gates.x]\nkind = "Corpus"', "no kind of gate. Did you mean corpus?"),
        ('[gates.x]\nkind = "command"', "gates.x.run is missing. Add run = ..."),
        ('[gates.x]\nkind = "command"\nrun = []', "gates.x.run is empty"),
        ('[gates.x]\nkind = "command"\nrun = ["a", 2]', "a string or a list of strings"),
        ('[gates."a/b"]\nkind = "command"\nrun = "y"', "needs a name of at most 64"),
        ('[builds.default]\nrun = "m"\nartefacts = []', "Did you mean artifacts?"),
        (GATE + "Timeout = 1", "gates.g.Timeout is not a known key. Did you mean timeout?"),
        (GATE + 'timeout = "5m"', "gates.g.timeout should be a number"),
        (GATE + "timeout = 0", "gates.g.timeout should be greater than 0"),
        (GATE + 'memory = "lots"', 'gates.g.memory should be a size, as in "8GiB"'),
        (GATE + "refused = { code = 3 }", "refused.code is not a known key. Use exit or output."),
        (GATE + "refused = {}", "gates.g.refused needs exit or output"),
        (GATE + "fail_on = '('", "gates.g.fail_on is not a regular expression"),
        (GATE + "refused = { output = 'x*' }", "matches empty output"),
        (GATE + 'stage = "fast"', "gates.g.stage should be 'focused' or 'full', not 'fast'"),
        (GATE + 'build = "asan"', "gates.g.build names 'asan', which does not exist."),
        (GATE + "matrix = { bank = [] }", "gates.g.matrix.bank is empty"),
        (GATE + "matrix = { bank = [1] }", "put {bank} in run"),
        (GATE + 'paths = ["!docs"]', "gates.g.paths cannot leave paths out with !"),
        (GATE + "paths = []", "gates.g.paths is empty"),
        (GATE.replace("{input}", "{inptu}"), "Did you mean {input}?"),
        (GATE.replace('corpus = "objects"', 'corpus = "object"'), "Did you mean objects?"),
        (GATE.replace('path = "corpus"', 'path = "../x"'), "objects.path leaves the repository"),
        (GATE + '[[require]]\nkinds = ["numeric"]', "require[0].kinds names 'numeric'"),
        (GATE + '[[require]]\npaths = ["x"]', "require[0] needs kinds or gates"),
        (NUMERICAL + 'reference = "{tree}/x"', "a pull would judge itself"),
        (NUMERICAL + 'reference = "x"\ntolerance = { ulps = 1 }', "Did you mean ulp?"),
        (NUMERICAL.replace('"text"', '"raw"') + 'reference = "x"', "needs a dtype"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_a_fix(text, said):
    with pytest.raises(PolicyError) as raised:
        parse_policy(text, "policy.toml")
    assert str(raised.value).startswith("policy.toml")
    assert said in str(raised.value)


def test_every_mistake_is_reported_at_once():
    with pytest.raises(PolicyError) as raised:
        parse_policy("target = 1\n" + GATE + "job = 1", "p")
    assert len(str(raised.value).splitlines()) == 2


def test_a_policy_as_windows_saves_it():
    saved = GATE.replace("\n", "\r\n\r\n").encode("utf-8-sig")
    assert parse_policy(policy_text(saved, "p"), "p") == parse_policy(GATE, "p")
    with pytest.raises(PolicyError, match="p is not UTF-8"):
        policy_text(GATE.encode("utf-16"), "p")


def test_a_gate_reaches_its_worker_unchanged():
    text = GATE.replace('"corpus"\ncorpus', '"rewriter"\ncorpus')
    gate = parse_policy(
        text + 'validate = ["v"]\nmemory = "1GiB"\nrefused = { exit = 3 }', "p"
    ).gates["g"]
    assert gate_from(gate.settings()) == gate


def test_limits_key_the_evidence_and_scheduling_does_not():
    def keyed(more):
        return parse_policy(GATE + more, "p").gates["g"].keyed()

    for more in ("timeout = 9", 'memory = "1GiB"', 'env = { A = "1" }', "fail_on = 'x'"):
        assert keyed(more) != keyed("")
    assert keyed('jobs = 1\nstage = "focused"\nrequired = false') == keyed("")
