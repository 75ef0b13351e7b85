"""Reasons, which say why a verdict is not PASS, and notes, which only inform a reviewer.

Each code is declared once, here, with everything that the product and the manual know about it.
"""

from enum import StrEnum
from typing import Any, NamedTuple, Self

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler

from stackqual.core.records import Record


class Actor(StrEnum):
    """Who acts next on a pull. The inbox lists its groups in this order."""

    READY = "ready"
    REVIEWER = "reviewer"
    MAINTAINER = "maintainer"
    AUTHOR = "author"
    LAB = "lab"
    OPERATOR = "operator"
    PREREQUISITE = "prerequisite"
    STACKQUAL = "stackqual"
    NOBODY = "nobody"

    # The API publishes this type as `Turn`, and generated clients depend on that name.
    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return {**handler(source), "ref": "Turn"}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        published = handler(schema)
        handler.resolve_ref_schema(published)["title"] = "Turn"
        return published


class _Declaration(NamedTuple):
    value: str
    meaning: str
    cause: str = ""
    actor: Actor = Actor.AUTHOR
    fails: bool = False
    is_note: bool = False


class Code(StrEnum):
    """The code of a reason or a note."""

    meaning: str
    """The code's entry in the manual."""
    cause: str
    """A clause that sums up the reason in a merge blocker. A note has none."""
    actor: Actor
    """Who acts on the reason, unless ``merge_blockers`` knows better from its circumstances."""
    fails: bool
    """The reason makes the verdict FAIL. Any other reason makes it INCONCLUSIVE."""
    is_note: bool
    """The code appears only in notes, so it never decides a verdict."""

    def __new__(cls, value: str, *declared: Any) -> Self:
        code = str.__new__(cls, value)
        code._value_ = value
        code.meaning, code.cause, code.actor, code.fails, code.is_note = declared
        return code

    BUILD_FAILED = _Declaration(
        "build_failed",
        "The baseline builds and the candidate does not.",
        cause="this change breaks the build",
        fails=True,
    )
    GATE_FAILED = _Declaration(
        "gate_failed",
        "A required gate found a regression.",
        cause="a gate fails with this change",
        fails=True,
    )

    # Problems with the stack.
    CYCLE = _Declaration(
        "cycle",
        "The prerequisites depend on each other in a cycle.",
        cause="its prerequisites form a cycle",
    )
    UNKNOWN_PREREQUISITE = _Declaration(
        "unknown_prerequisite",
        "The pull names a prerequisite that stackqual does not know, or that is in a private "
        "repository which is not shared with this one.",
        cause="a prerequisite is unknown",
    )
    ABANDONED_PREREQUISITE = _Declaration(
        "abandoned_prerequisite",
        "A prerequisite was closed without being merged.",
        cause="a prerequisite was closed without merging",
    )
    UNKNOWN_TARGET = _Declaration(
        "unknown_target",
        "The pull is part of a stack, and stackqual cannot tell from its base branch which "
        "target it is meant for.",
        cause="its target is unknown",
    )
    CONFLICT = _Declaration(
        "conflict",
        "The own change of the pull or of a prerequisite does not apply. The message names the "
        "conflicting files and the pull that it conflicts with.",
        cause="its stack has a conflict",
    )
    STACK_TOO_LARGE = _Declaration(
        "stack_too_large",
        "The stack, or a range of pulls that it declares, has more than 250 pulls.",
        cause="its stack is too large to compose",
    )
    MISSING_COMMIT = _Declaration(
        "missing_commit",
        "The head of a pull could not be fetched. The service keeps retrying.",
        cause="a commit could not be fetched",
        actor=Actor.OPERATOR,
    )
    PIN_MISMATCH = _Declaration(
        "pin_mismatch",
        "The pull pins a prerequisite to a commit that is not that prerequisite's head.",
        cause="a prerequisite has moved from its pinned commit",
    )
    UNDECLARED_COMMITS = _Declaration(
        "undeclared_commits",
        "The branch contains commits of an open pull that it does not declare as a prerequisite.",
        cause="its branch carries undeclared pulls",
    )
    NEEDS_REBASE = _Declaration(
        "needs_rebase",
        "Merging the pull's head would not produce the candidate that was tested. This happens, "
        "for example, when the branch contains an old version of a prerequisite.",
        cause="it needs a rebase",
    )
    MISSING_PREREQUISITES = _Declaration(
        "missing_prerequisites",
        "The candidate builds only when the pulls named in the message are added to it. This "
        "reason replaces `build_failed`.",
        cause="it needs more prerequisites",
    )

    # Problems with the evidence, and blocks that people have set.
    BASELINE_BROKEN = _Declaration(
        "baseline_broken",
        "The baseline is too broken to compare with. The usual causes are: a build or command "
        "fails on both sides; an old failure may be hiding a new one; prerequisites break "
        "something when they are combined; or a gate needs a side that does not build.",
        cause="the baseline is broken",
        actor=Actor.MAINTAINER,
    )
    MOSTLY_FAILING = _Declaration(
        "mostly_failing",
        "More than half of a gate's items, tests or measurements fail, are refused or are "
        "skipped on both sides, and the policy does not list them as expected.",
        cause="most of a gate's items fail on both sides",
    )
    NO_EVIDENCE = _Declaration(
        "no_evidence",
        "Nothing shows that the change works. The usual causes are: no item was ok; no test "
        "ran; the corpus is empty, or the command never reads it; the pull changes nothing; or no "
        "gate passed.",
        cause="there is no evidence that it works",
        actor=Actor.MAINTAINER,
    )
    FLAKY = _Declaration(
        "flaky",
        "A failure did not repeat when it was run again, or an output that `on_change` or "
        "`limits` must compare differs between two runs of one side.",
        cause="some results do not repeat",
    )
    INCOMPLETE = _Declaration(
        "incomplete",
        "Part of the evidence was not collected. The usual causes are: a gate is waiting to be "
        "started; a reference command failed; a test that used to pass no longer runs; a "
        "submodule or Git LFS content cannot be fetched; a file name for `{changed}` is not UTF-8; "
        "the probe used up its builds; or the run was stopped.",
        cause="the evidence is incomplete",
    )
    INFRASTRUCTURE = _Declaration(
        "infrastructure",
        "The machine failed, for example because a tool is missing or the disk is full.",
        cause="a machine fault got in the way",
        actor=Actor.OPERATOR,
    )
    NO_WORKER = _Declaration(
        "no_worker",
        "No worker has the labels that a gate or build asks for.",
        cause="no worker can run a gate",
        actor=Actor.OPERATOR,
    )
    POLICY_INVALID = _Declaration(
        "policy_invalid",
        "The policy is missing or has a mistake, or a search with one of its regexes took too "
        "long. If the policy is missing or has a mistake, `stackqual check` exits 2 instead of "
        "giving this reason.",
        cause="the policy is invalid",
        actor=Actor.MAINTAINER,
    )
    EVIDENCE_MISSING = _Declaration(
        "evidence_missing",
        "Evidence that the policy demands is absent. The usual causes are: `[[require]]` or "
        "`must_pass` is not met; a lab has not posted its result yet; or a corpus differs from its "
        "manifest or has lost items.",
        cause="evidence that the policy requires is missing",
    )
    NOT_EXERCISED = _Declaration(
        "not_exercised",
        "A gate has `must_exercise`, and the change had no effect on any of its items.",
        cause="no item shows the change",
    )
    UNEXPECTED_BREAK = _Declaration(
        "unexpected_break",
        "The pull breaks the baseline's version of an item or test, and no `Expect: breaks` line "
        "declares that. This applies to an item that works only as the pull edits it, and to a "
        "test that the pull removes or disables.",
        cause="it breaks the baseline's version of a test or item",
    )
    EXPECTATION_UNMET = _Declaration(
        "expectation_unmet",
        "An `Expect:` claim is false, was not shown to be true, is mistyped, or is not checked "
        "by any gate. This applies even if the gate that checks the claim is optional.",
        cause="one of its claims is not confirmed",
    )
    APPROVAL_NEEDED = _Declaration(
        "approval_needed",
        "The pull, or one of its prerequisites, comes from someone without write access, and its "
        "current head has not been approved to run.",
        cause="its code must be approved before it runs",
        actor=Actor.REVIEWER,
    )
    FINDING_OPEN = _Declaration(
        "finding_open",
        "A P0 or P1 finding is open, or its repair is waiting for a reviewer. This also blocks a "
        "pull that is out of scope.",
        cause="a blocking finding is open",
    )
    REFERENCE_ONLY = _Declaration(
        "reference_only",
        "The pull, or one of its unmerged prerequisites, is a snapshot, which is not meant to be "
        "merged. Its gates still run.",
        cause="it depends on a snapshot",
    )

    # Notes.
    STALE_PREREQUISITE = _Declaration(
        "stale_prerequisite",
        "The branch is built on an older head of one of its prerequisites.",
        is_note=True,
    )
    NOT_DESCENDED = _Declaration(
        "not_descended",
        "The pull declares a prerequisite, but its branch contains none of that prerequisite's "
        "commits.",
        is_note=True,
    )
    POLICY_CHANGED = _Declaration(
        "policy_changed",
        "The pull edits the policy or a manifest, and was judged without that edit. The note "
        "also appears when the pull edits a corpus and was judged on the baseline's version of "
        "the items as well as its own.",
        is_note=True,
    )
    ASSUMED = _Declaration(
        "assumed",
        "stackqual had to make an assumption. Either the branch's history can be read in more "
        "than one way, or a submodule's new URL was not confirmed.",
        is_note=True,
    )
    UNRESOLVED_DEPENDENCY = _Declaration(
        "unresolved_dependency",
        "The pull has text that may declare a dependency, and stackqual cannot follow it. While "
        "the `unresolved` field is true, the pull is not `ready`.",
        is_note=True,
    )
    UNNEEDED_PREREQUISITES = _Declaration(
        "unneeded_prerequisites",
        "The probe found that the pull builds without the prerequisites named in the message.",
        is_note=True,
    )
    OUT_OF_SCOPE = _Declaration(
        "out_of_scope",
        "The policy's `targets` or `paths` exclude this pull. Only an open P0 or P1 finding, or "
        "a dependency, can block it.",
        is_note=True,
    )
    EXPECTATION_MET = _Declaration(
        "expectation_met",
        "An `Expect:` claim was confirmed.",
        is_note=True,
    )
    UNEXPECTED_PASS = _Declaration(
        "unexpected_pass",
        "An item that the policy expects to fail passed.",
        is_note=True,
    )
    UNEXPECTED_FAILURE = _Declaration(
        "unexpected_failure",
        "An item that the policy expects to fail did fail, but not in the expected way.",
        is_note=True,
    )
    EXPECTED_BREAK = _Declaration(
        "expected_break",
        "Lists the items and tests that an `Expect: breaks` line excused, or says that the line "
        "excused none.",
        is_note=True,
    )
    EXPECTED_REFUSAL = _Declaration(
        "expected_refusal",
        "An item that was ok is now refused, and the gate's `expected` list allows that.",
        is_note=True,
    )
    TESTS_REMOVED = _Declaration(
        "tests_removed",
        "Some tests were removed or no longer run, in a way that does not block the pull.",
        is_note=True,
    )
    CHANGED_EXPECTATIONS = _Declaration(
        "changed_expectations",
        "The pull edits the named tests, and the baseline's versions of them fail or do not "
        "build with the pull's code.",
        is_note=True,
    )
    STILL_FAILING = _Declaration(
        "still_failing",
        "The named items, tests, lint errors, generated files or benchmarks fail on both the "
        "baseline and the candidate.",
        is_note=True,
    )
    NOISY = _Declaration(
        "noisy",
        "The named items have an output or a metric that differs between two runs of one side, so "
        "it was not compared with the baseline's.",
        is_note=True,
    )
    COST_GREW = _Declaration(
        "cost_grew",
        "The named items have a kernel that starts to spill registers, or that loses occupancy. A "
        "gate's `limits` can make that a failure.",
        is_note=True,
    )
    NEW_TESTS = _Declaration(
        "new_tests",
        "The pull adds tests that do not run. With `without_change`, this note also says whether "
        "the pull's tests fail without its change.",
        is_note=True,
    )
    WAIVED = _Declaration(
        "waived",
        "A maintainer waived a gate or some of its items.",
        is_note=True,
    )
    OWN_POLICY = _Declaration(
        "own_policy",
        "The pull was judged by its own version of the policy, either with a maintainer's "
        "permission or through `stackqual check --policy`.",
        is_note=True,
    )
    ATTESTED = _Declaration(
        "attested",
        "The result of an `external` gate was reported by a lab, and not measured by stackqual.",
        is_note=True,
    )


class Reason(Record):
    """A reason decides the verdict. A note has the same fields and decides nothing."""

    code: Code
    message: str
    next_step: str
    gate: str | None = None
    pulls: tuple[str, ...] = ()
    commits: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    finding: int | None = None
    """The finding's number, if the code is ``finding_open``."""
    repaired: bool = False
    """The author has marked that finding as repaired, so a reviewer acts next."""
