import pytest

from stackqual.core.errors import PolicyError
from stackqual.core.policy import touches
from stackqual.core.stack import Change
from stackqual.gates.policy_file import parse_policy, policy_text
from stackqual.gates.registry import gate_from

CORPUS = '[corpora.objects]\npath = "corpus"\n'
GATE = CORPUS + '[gates.g]\nkind = "corpus"\ncorpus = "objects"\nrun = "tool {input}"\n'
COMMAND = '[gates.x]\nkind = "command"\n'
REWRITER = GATE.replace('"corpus"\ncorpus', '"rewriter"\ncorpus')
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
        (GATE + 'paths = ["!docs"]', "gates.g.paths has '!docs', which cannot leave"),
        (GATE + "paths = []", "gates.g.paths is empty"),
        (GATE.replace("{input}", "{inptu}"), "Did you mean {input}?"),
        (GATE.replace('corpus = "objects"', 'corpus = "object"'), "Did you mean objects?"),
        (GATE.replace('path = "corpus"', 'path = "../x"'), "objects.path leaves the repository"),
        (GATE + '[[require]]\nkinds = ["numeric"]', "require[0].kinds names 'numeric'"),
        (GATE + '[[require]]\npaths = ["x"]', "require[0] needs kinds or gates"),
        (NUMERICAL + 'reference = "{tree}/x"', "a pull would judge itself"),
        (NUMERICAL + 'reference = "x"\ntolerance = { ulps = 1 }', "Did you mean ulp?"),
        (NUMERICAL.replace('"text"', '"raw"') + 'reference = "x"', "needs a dtype"),
        # Keys and placeholders that would do nothing
        (
            COMMAND + 'run = "y"\nonly = "a"',
            "no only. Leave that out, or use kind corpus, rewriter",
        ),
        (
            '[gates.x]\nkind = "external"\nnetwrok = 1',
            "key. Use env, jobs, kind, paths, required, stage, start or worker.",
        ),
        (REWRITER + 'checks = "elf"\nagain = "x"', "gates.g never runs again"),
        (COMMAND + 'run = "y > {output}"', "gates.x has {output} in run, where it has no value"),
        (COMMAND + 'run = ["y", "--files={changed}"]', "has {changed} inside a word in run"),
        (REWRITER + 'validate = "v {magnitude}"', "has {magnitude} in validate"),
        (GATE.replace("{input}", "{changed}"), "use {tree}, {base}, {input} or {output}."),
        ('[builds.default]\nrun = "{base}/make"', "builds.default.run has {base}, where"),
        (GATE + 'fingerprint = "{tree}/cc -v"', "gates.g.fingerprint has {tree}"),
        ('[builds.Default]\nrun = "m"', "builds.Default is used by no gate. Did you mean default?"),
        # Patterns that would match nothing
        (GATE + r"paths = 'src\wmma\**'", "looks like a Windows path"),
        (GATE + r'only = "src\tests"', "looks like a Windows path"),
        (GATE + 'must_pass = "C:/corpus/**"', "looks like a Windows path"),
        (r"corpora.c.path = 'test\corpus'", "looks like a Windows path"),
        ('paths = "src "', "has a stray or invisible space"),
        ('paths = "src/\u200b*"', "has a stray or invisible space"),
        ('paths = "\u201csrc\u201d"', "has quotes inside its quotes"),
        ('paths = "src, tests"', "is a list in one string"),
        ('paths = "src/**.c"', "write **/*.c"),
        ('paths = "../src"', "leaves the repository"),
        ('paths = "src//a"', "has // or /. in it"),
        ('[builds.b]\nrun = "m"\nartifacts = "{tree}/bin/*"', "has a placeholder"),
        ('targets = "refs/heads/main"', "is not a plain branch name"),
        ('targets = "release/"', "is not a plain branch name"),
        ('targets = "{main,next}"', "has braces"),
        (GATE + r'fail_on = "\bERROR\b"', "gates.g.fail_on contains a backspace"),
        # As people type and paste it
        (GATE + 'targets = ["main"]', "gates.g.targets is a top-level key. Move it above"),
        ('[gates.x]\nKind = "command"', "gates.x.Kind is not a known key. Did you mean kind?"),
        ('[Gates.x]\nkind = "command"', "Gates is not a known key. Did you mean gates?"),
        (GATE + 'required = "false"', "gates.g.required should be true or false, without quotes."),
        (GATE + "required = False", "Write true and false in lower case."),
        (GATE + "jobs = true", "gates.g.jobs should be a whole number"),
        (GATE + 'memory = "8Gbit"', "gates.g.memory should be a size"),
        (GATE + 'env = { "A B" = 1 }', "gates.g.env.'A B' needs a name of letters"),
        (f"```toml\n{GATE}```", "Take out the Markdown fence."),
        (GATE + "stage = full", "Text goes in quotes."),
        (GATE + "stage: full", "Write key = value"),
        (GATE + r'paths = "src\wmma"', "(at line 7, column 15). Write paths with /"),
        (GATE + "stage = \u201cfull\u201d", "It has a left double quotation mark there"),
        (GATE + 'stage\xa0= "full"', "It has a no-break space there"),
        (COMMAND + 'run = "make\xa0test"', "gates.x.run contains a no-break space"),
        (GATE.replace("\n", "\r"), "Its lines end in CR alone"),
        (GATE.encode("utf-16-le").decode(), "It may be UTF-16"),
        ("approvals = " + "9" * 5000, "is not valid TOML"),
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


def test_a_script_saved_with_crlf_runs_without_carriage_returns():
    for quotes in ('"""', "'''"):
        text = f"{COMMAND}\trun\t=\t{quotes}\nmake\nmake test\n{quotes}\n".replace("\n", "\r\n")
        assert parse_policy(text, "p").gates["x"].run == "make\nmake test\n"


@pytest.mark.parametrize("pattern", ["src", "./src", "src/", "/src", "./src/**/", "{src/**,lib}"])
def test_ways_to_write_a_folder(pattern):
    policy = parse_policy(f'paths = "{pattern}"', "p")
    changes = [Change(path=path, status="added") for path in ("src/a/b.c", "doc/src")]
    assert touches(changes, policy.paths) == ["src/a/b.c"]


def test_a_number_in_a_command_is_as_it_was_written():
    text = GATE.replace("{input}", "{input} {py} {fast}")
    text += "matrix = { py = [3.9, 3.10], fast = true }\nenv = { EPS = 1e-3 }\ntimeout = 1.50"
    gate = parse_policy(text, "p").gates["g"]
    assert gate.matrix == {"py": ("3.9", "3.10"), "fast": ("true",)}
    assert (gate.env, gate.timeout) == ({"EPS": "1e-3"}, 1.5)
    assert gate_from(gate.settings()) == gate


def test_one_wrong_entry_is_one_mistake():
    with pytest.raises(PolicyError) as raised:
        parse_policy("paths = [3]", "p")
    assert str(raised.value) == "p: paths[0] should be one string, in quotes."


def test_a_gate_reaches_its_worker_unchanged():
    gate = parse_policy(
        REWRITER + 'validate = ["v"]\nmemory = "1GiB"\nrefused = { exit = 3 }', "p"
    ).gates["g"]
    assert gate_from(gate.settings()) == gate


def test_limits_key_the_evidence_and_scheduling_does_not():
    def keyed(more):
        return parse_policy(GATE + more, "p").gates["g"].keyed()

    for more in ("timeout = 9", 'memory = "1GiB"', 'env = { A = "1" }', "fail_on = 'x'"):
        assert keyed(more) != keyed("")
    assert keyed('jobs = 1\nstage = "focused"\nrequired = false') == keyed("")
