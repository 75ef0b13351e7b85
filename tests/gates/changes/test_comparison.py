"""Noise, ``on_change``, metrics and ``limits``: the walk and the analysis, on made-up runs."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from stackqual.core.change_phrases import whereabouts
from stackqual.core.changes import ChangeReport
from stackqual.core.corpora import Item
from stackqual.core.errors import PolicyError
from stackqual.core.facts import Fault, Reviewed
from stackqual.core.observations import Observation, Status
from stackqual.core.packing import pack, unpack
from stackqual.core.records import digest
from stackqual.core.reviews import Waiver
from stackqual.core.walk import walk
from stackqual.db.blobs import BlobStore
from stackqual.gates.changes.metrics import MetricRegexes
from stackqual.gates.policy_file import parse_policy
from stackqual.gates.task import TaskContext
from tests.support.assembly import kernel
from tests.support.world import Evidence, World

POLICY = """
[builds.default]
run = "make"
[corpora.c]
path = "c"
[gates.corpus]
kind = "corpus"
corpus = "c"
run = "tool {input}"
"""
UNCHANGED = 'on_change = "fail"'
CYCLES = "metrics = { cycles = 'cycles: (\\S+)' }\n"


class Corpus:
    """Judges a gate whose output is ``output(item, side, attempt)``, or that and its log."""

    def __init__(self, folder):
        self.blobs, self.folder = BlobStore(folder), folder
        self.stores = lambda role, attempt: True
        self.breaks = lambda role: False

    def settle(self, output, keys="", items=100, waived=(), edit=lambda item: item):
        world = World(0, ("corpus",), (), 1, 0, 0, 0, stacked=False, audited=True, rerun=False)
        evidence = Evidence([edit(Item(f"{n}", digest(n), key=digest(n))) for n in range(items)])
        evidence.text = lambda blob: unpack(self.blobs.path(blob), 1000)
        policy = parse_policy(POLICY + keys, "p")
        facts, self.gate = replace(world.facts(), policy=policy), policy.gates["corpus"]
        waivers = (Waiver(id=1, gate="corpus", items=waived, reason="Meant.", by="maintainer"),)
        facts = replace(facts, evidence=evidence, reviewed=Reviewed(waivers=waivers * bool(waived)))
        self.runs = Counter()
        while (result := walk(facts)).needed:
            for job in (needed.job for needed in result.needed):
                if self.breaks(role := getattr(job.recipe, "role", None)):
                    facts.faults[job.digest] = Fault(message="the worker died")
                    continue
                for task in job.tasks:
                    while n := job.goal.next_attempt(evidence.recipes[job.recipe.key][task.key]):
                        self.runs[role] += 1
                        run = world.observe(job, task, n)
                        if role:
                            run = replace(self._run(job.recipe, task, n, output), rerun=run.rerun)
                        evidence.add(job.recipe.key, task.key, n, run)
        self.judgement, self.report = result.judgement, result.judgement.gates[0]
        self.codes = [reason.code for reason in self.judgement.reasons]
        self.notes = {note.code: note for note in self.judgement.notes}
        return self.judgement.verdict

    def metric(self, name):
        report = unpack(self.blobs.path(self.report.changes.report), 1 << 20)
        return next(m for m in ChangeReport.model_validate_json(report).metrics if m.name == name)

    def _run(self, recipe, task, attempt, output):
        if recipe.role == "compare":
            context = TaskContext(None, self.blobs, self.gate, {"PATH": ""}, self.folder, {}, None)
            return self.gate.carry_out(recipe, task, context)
        if (made := output(int(task.item.path), recipe.tree.tree, attempt)) is None:
            return Observation(Status.FAILED)
        text, log = made if isinstance(made, list) else (str(made), "")
        stored = self.stores(recipe.role, attempt)
        found = MetricRegexes(self.gate.metrics).in_log(log.encode())
        return Observation(
            Status.OK,
            output=digest(text),
            blobs={"output": self.blobs.put(pack([text.encode()]))} if stored else {},
            detail={"metrics": found} if self.gate.metrics else {},
        )


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path)


def code(length, name="f", comment=""):
    """An AArch64 function of this many instructions."""
    body = "\tadd\tx0, x0, x1\n" * (length - 1)
    return (
        f"\t.arch armv8-a\n\t.text\n\t.type {name},%function\n{name}:\n{body}\tret\n// {comment}\n"
    )


def callee(scratch):
    body = f"\tv_mov_b32_e32 v0, {scratch}\n\ts_setpc_b64 s[30:31]\n.Lfunc_end1:\n"
    return (
        f"\t.text\n\t.type g,@function\ng: ; @g\n{body}\t.size g, .Lfunc_end1-g\n"
        f"; Function info:\n; codeLenInByte = 8\n; NumVgprs: 1\n; ScratchSize: {scratch}\n"
    )


def clones(*lengths):
    return "".join(code(length, f"f.constprop.{n}") for n, length in enumerate(lengths))


def repeated(times):
    return code(2).replace("\tret", f"\t.rept {times}\n\tnop\n\t.endr\n\tret")


def timed(cycles, name="f"):
    return code(2, name, f"cycles: {cycles}")


def logged(*cycles):
    return "".join(f"cycles: {value}\n" for value in cycles)


def sides(baseline, candidate, item=0):
    """Outputs that differ in one item."""
    return lambda n, side, _: candidate if (n, side) == (item, "candidate") else baseline


# Noise


def test_a_change_in_every_item_runs_only_a_few_again(corpus):
    assert corpus.settle(lambda item, side, _: f"{side} {item}") == "pass"
    assert (corpus.report.counts.changed, corpus.report.changes.changed) == (100, 100)
    assert corpus.runs["run"] <= 2 * 110
    assert corpus.runs["compare"] == 1


def test_noise_is_not_change(corpus):
    def output(item, side, attempt):
        return side if item == 99 else f"made at {attempt}{len(side)}\n"

    assert corpus.settle(output) == "pass"
    changes, note = corpus.report.changes, corpus.notes["noisy"]
    assert (changes.noisy, changes.changed, corpus.report.counts.noisy) == (99, 1, 99)
    assert [pattern.example.item for pattern in changes.patterns] == ["99"]
    assert "line 1 is `made at " in note.message
    assert r"ignore = ['at \d+']" in note.next_step


def test_one_noisy_item_among_real_changes_is_found_through_its_rare_pattern(corpus):
    def output(item, side, attempt):
        return f"{side}\n" + f"process {attempt}{len(side)} took long\n" * (item == 57)

    corpus.settle(output)
    assert (corpus.report.counts.noisy, corpus.report.changes.rare_patterns) == (1, 0)


def test_a_time_stamp_in_a_comment_of_one_changed_item_is_found(corpus):
    def output(item, side, attempt):
        return code(len(side), comment=f"at 10:0{len(side)}:0{attempt}" * (item == 57))

    corpus.settle(output)
    assert (corpus.report.counts.noisy, corpus.report.counts.changed) == (1, 99)


def test_a_failure_in_a_rerun_counts(corpus):
    corpus.settle(lambda _, side, n: None if (side, n) == ("candidate", 2) else side, items=1)
    assert corpus.codes == ["flaky"]


# on_change


def test_a_forbidden_change_in_every_item_is_proven_on_a_few(corpus):
    assert corpus.settle(lambda item, side, attempt: side, UNCHANGED) == "fail"
    assert (corpus.report.counts.regressed, corpus.report.changes.changed) == (100, 100)
    assert corpus.runs["run"] <= 2 * 120


def test_noise_hides_no_forbidden_change_in_another_item(corpus):
    verdict = corpus.settle(
        lambda n, side, attempt: side if n == 99 else (side, attempt), UNCHANGED
    )
    assert (verdict, corpus.report.counts.regressed, corpus.report.counts.noisy) == ("fail", 1, 99)


@pytest.mark.parametrize(("changed", "verdict"), [(10, "pass"), (11, "fail")])
def test_a_waiver_excuses_only_its_items(corpus, changed, verdict):
    waived = tuple(map(str, range(10)))
    assert corpus.settle(lambda n, side, _: n < changed and side, UNCHANGED, 20, waived) == verdict
    assert corpus.report.waived == 10


@pytest.mark.parametrize("keys", [UNCHANGED, "limits = { instructions = 0 }"])
def test_a_baseline_that_failed_by_chance_hides_no_change(corpus, keys):
    def output(item, side, attempt):
        return None if (side, attempt) == ("base", 1) else code(len(side))

    assert corpus.settle(output, keys, 1) == "fail"


@pytest.mark.parametrize("keys", [UNCHANGED, "limits = { instructions = 0 }"])
@pytest.mark.parametrize(
    ("changes", "codes"),
    [((), []), ((0,), ["unexpected_break"]), ((1,), ["gate_failed"]), ((0, 1), ["gate_failed"])],
)
def test_both_versions_of_an_edited_item_are_compared(corpus, keys, changes, codes):
    def with_new_neighbours(item):
        return replace(item, edited=replace(item, path="1", key=digest("new")))

    def output(item, side, attempt):
        return code(len(side) if item in changes else 1)

    corpus.settle(output, keys, 1, edit=with_new_neighbours)
    assert corpus.codes == codes


@pytest.mark.parametrize("keys", [UNCHANGED, "limits = { instructions = 0 }"])
@pytest.mark.parametrize("seed", range(3))
def test_outputs_with_two_random_forms_neither_pass_nor_fail(corpus, keys, seed):
    chance = random.Random(seed)
    corpus.settle(lambda item, side, attempt: code(chance.choice([1, 2])), keys, 40)
    assert corpus.codes == ["flaky"]


# Metrics and limits


def test_totals_cover_unchanged_items_and_helped_stays_apart_from_hurt(corpus):
    lengths = {0: 13, 1: 11, 2: 4}
    corpus.settle(lambda n, side, _: code(lengths.get(n, 10) if side != "base" else 10), items=10)
    metric = corpus.metric("instructions")
    assert (metric.baseline, metric.candidate, metric.functions) == (100, 98, 10)
    assert (metric.affected_baseline, metric.affected_candidate) == (30, 28)
    assert (metric.helped, metric.helped_by, metric.hurt, metric.hurt_by) == (1, 6, 2, 4)
    assert [(one.item, one.function, one.candidate) for one in metric.worst] == [
        ("0", "f", 13),
        ("1", "f", 11),
    ]
    assert [(bin.label, bin.hurt) for bin in metric.distribution if bin.count] == [
        ("-50% or less", False),
        ("+5% to +10%", True),
        ("+20% to +50%", True),
    ]
    assert corpus.metric("code_size").candidate == 4 * 98


@pytest.mark.parametrize(
    ("limits", "baseline", "candidate", "codes"),
    [
        ('code_size = "5%"', code(20), code(21), []),
        ('code_size = "5%"', code(20), code(22), ["gate_failed"]),
        ("instructions = 2", code(20), code(22), []),
        ("instructions = 0", code(20), code(3), []),
        ("instructions = 0", code(20), code(20) + code(9, "new"), []),
        ("instructions = 0", code(20), code(21, "renamed"), ["no_evidence"]),
        ("instructions = 0", code(20), code(19, "renamed"), []),
        ("instructions = 0", code(9, "a") + code(90, "b"), code(50, "c"), ["no_evidence"]),
        ("instructions = 0", code(20), code(19) + code(60, "f.cold"), ["gate_failed"]),
        ("instructions = 0", code(29) + code(11, "f.cold"), code(40), []),
        ("instructions = 0", clones(5, 50), clones(50, 5), []),
        ("code_size = 0", repeated(2), repeated(200), ["no_evidence"]),
        ("vgpr_spills = 0", kernel() + callee(0), kernel() + callee(36), ["no_evidence"]),
        ("vgpr_spills = 0", kernel() + callee(36), kernel() + callee(8), []),
        ("vgpr_spills = 0", kernel() + callee(0), kernel() + kernel(5, name="n"), ["gate_failed"]),
        ("cycles = 0", ["a", "cycles: 5"], ["b", "no estimate"], ["no_evidence"]),
        ("cycles = 0", ["a", "Cycles: 5"], ["a", "Cycles: 500"], ["no_evidence"]),
        ("cycles = 0", ["a", "cycles: x5"], ["a", "cycles: x500"], ["no_evidence"]),
        ("cycles = 0", ["a", "cycles: 1"], ["a", "cycles: 1e308 cycles: 1e308"], ["no_evidence"]),
        ("cycles = 0", ["\0a", "cycles: 15"], ["\0b", "cycles: 12"], []),
        ("cycles = 0", ["a", logged(0.3, 0.2, 0.1)], ["a", logged(0.1, 0.2, 0.3)], []),
        ('cycles = "5%"', timed(500), timed(400) + timed(1, "g"), []),
        ("instructions = 0", timed("n/a"), timed("none"), []),
        ("instructions = 0", code(20), code(1) + code(40, "g") + code(1, "h"), []),
        ("instructions = 0", code(20), "The compiler gave up.\n", ["no_evidence"]),
        ("instructions = 0", "one\n", "two\n", ["no_evidence"]),
        ("vgpr_spills = 0", code(20), code(21), ["no_evidence"]),
        ("vgpr_spills = 0", kernel(), kernel(spills=1), ["gate_failed"]),
        ("vgpr_spills = 0", kernel(), kernel() + kernel(1, name="new"), ["gate_failed"]),
        ("vgpr_spills = 0", kernel(3), kernel(3, name="renamed"), []),
        ("vgpr_spills = 0", kernel(), kernel().replace(".vgpr_spill", ".other"), ["no_evidence"]),
        ("occupancy = 0", kernel(), kernel(occupancy=7), ["gate_failed"]),
        ("occupancy = 0", kernel(occupancy=7), kernel(), []),
        (
            "cycles = 0",
            timed(9),
            timed(10),
            ["gate_failed"],
        ),
        ("cycles = 0", timed(9), timed("x"), ["no_evidence"]),
        ("cycles = 0", ["same", ""], ["same", "cycles: 1"], ["gate_failed"]),
        ("cycles = 0", ["same", "cycles: 1,000"], ["same", "cycles: 999.5"], []),
        ("cycles = 0", ["same", "cycles: 1"], ["same", "cycles: nan"], ["no_evidence"]),
        ("cycles = 0", "one\n", "two\n", ["no_evidence"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_limits(corpus, limits, baseline, candidate, codes):
    corpus.settle(sides(baseline, candidate), f"{CYCLES}limits = {{ {limits} }}", items=2)
    assert corpus.codes == codes


def test_every_limit_that_is_exceeded_is_named_and_other_costs_keep_their_note(corpus):
    larger = kernel(58, 4).replace("= 8", "= 80")
    corpus.settle(sides(kernel(), larger), "limits = { vgpr_spills = 0, code_size = 0 }", 1)
    message = corpus.judgement.reasons[0].message
    assert "from 0 to 58, and the limit is 0; code_size of k went from 8 to 80" in message
    assert ["occupancy" in note.message for note in corpus.judgement.notes] == [True]


def test_a_pattern_of_a_few_functions_names_them_all(corpus):
    def output(item, side, attempt):
        text = code(3, f"f{item}").replace("x1", f"x{len(side)}")
        return text.replace("add", "sub") if side != "base" and item % 25 == 1 else text

    corpus.settle(output)
    (rare,) = (pattern for pattern in corpus.report.changes.patterns if pattern.rare)
    assert whereabouts(rare) == "f1 in 1, f26 in 26, f51 in 51 and f76 in 76"


def test_new_spills_and_lost_occupancy_get_a_note(corpus):
    spilling = kernel(58, 4).replace("sgpr_spill_count: 0", "sgpr_spill_count: 2")
    assert corpus.settle(sides(kernel(), spilling, item=1), items=3) == "pass"
    spills, occupancy = sorted(note.message for note in corpus.judgement.notes)[::-1]
    assert spills.endswith("in 1 kernel, in 1. There, vgpr_spills of k went from 0 to 58.")
    assert occupancy.endswith("occupancy of k went from 8 to 4.")


@pytest.mark.parametrize(("limits", "codes"), [("", []), ("limits = { cycles = 9 }", ["flaky"])])
def test_a_metric_that_varies_is_not_reported(corpus, limits, codes):
    corpus.settle(lambda _, side, n: ["same", f"cycles: {n}{len(side)}"], CYCLES + limits, 3)
    assert (corpus.codes, corpus.report.changes.metrics) == (codes, ())
    assert ("noisy" in corpus.notes) != bool(limits)


@pytest.mark.parametrize(
    ("keys", "verdict", "unread"), [("", "pass", 60), ("limits = { instructions = 0 }", "fail", 0)]
)
def test_outputs_beyond_the_budget_are_made_again_if_a_limit_needs_them(
    corpus, keys, verdict, unread
):
    def output(item, side, attempt):
        return code(1 + (item == 91 and side != "base"), comment=f"{item} {side}")

    corpus.stores = lambda role, attempt: role == "remake"
    assert corpus.settle(output, keys, 92) == verdict
    assert (corpus.report.changes.changed, corpus.report.changes.unread) == (92, unread)


@pytest.mark.parametrize(("keys", "verdict"), [("", "pass"), ("limits.lds = 0", "inconclusive")])
def test_a_comparison_that_cannot_be_made_matters_only_to_a_limit(corpus, keys, verdict):
    corpus.breaks = lambda role: role == "compare"
    assert corpus.settle(sides(kernel(), kernel(1)), keys, 1) == verdict
    assert "infrastructure" in [*corpus.codes, *corpus.notes]
    assert corpus.report.changes.unread == 1


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("limits = { vgpr_spill = 0 }", "Did you mean vgpr_spills?"),
        ("limits = { lds = -1 }", "not negative"),
        ('limits = { lds = "5" }', "percentage"),
        ("limits = { lds = true }", "not negative"),
        ("metrics = { cycles = 'cycles' }", "exactly one group"),
        ("metrics = { lds = 'lds (.+)' }", "built in"),
    ],
)
def test_mistakes_in_the_policy_are_named(keys, complaint):
    with pytest.raises(PolicyError, match=complaint.replace("?", "")):
        parse_policy(POLICY + keys, "p")
