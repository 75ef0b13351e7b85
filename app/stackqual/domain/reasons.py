"""Why a verdict is not PASS, and what else a reviewer should know."""

from enum import StrEnum

from stackqual.domain.records import Record


class Code(StrEnum):
    BUILD_FAILED = "build_failed"
    GATE_FAILED = "gate_failed"

    CYCLE = "cycle"
    UNKNOWN_PREREQUISITE = "unknown_prerequisite"
    ABANDONED_PREREQUISITE = "abandoned_prerequisite"
    UNKNOWN_TARGET = "unknown_target"
    CONFLICT = "conflict"
    STACK_TOO_LARGE = "stack_too_large"
    MISSING_COMMIT = "missing_commit"
    PIN_MISMATCH = "pin_mismatch"
    UNDECLARED_COMMITS = "undeclared_commits"
    NEEDS_REBASE = "needs_rebase"
    MISSING_PREREQUISITES = "missing_prerequisites"

    BASELINE_BROKEN = "baseline_broken"
    MOSTLY_FAILING = "mostly_failing"
    NO_EVIDENCE = "no_evidence"
    FLAKY = "flaky"
    INCOMPLETE = "incomplete"
    INFRASTRUCTURE = "infrastructure"
    NO_WORKER = "no_worker"
    POLICY_INVALID = "policy_invalid"
    EVIDENCE_MISSING = "evidence_missing"
    NOT_EXERCISED = "not_exercised"
    UNEXPECTED_BREAK = "unexpected_break"
    EXPECTATION_UNMET = "expectation_unmet"
    APPROVAL_NEEDED = "approval_needed"
    FINDING_OPEN = "finding_open"
    REFERENCE_ONLY = "reference_only"

    # These appear only as notes.
    STALE_PREREQUISITE = "stale_prerequisite"
    NOT_DESCENDED = "not_descended"
    POLICY_CHANGED = "policy_changed"
    ASSUMED = "assumed"
    UNRESOLVED_DEPENDENCY = "unresolved_dependency"
    UNNEEDED_PREREQUISITES = "unneeded_prerequisites"
    OUT_OF_SCOPE = "out_of_scope"
    EXPECTATION_MET = "expectation_met"
    UNEXPECTED_PASS = "unexpected_pass"
    UNEXPECTED_FAILURE = "unexpected_failure"
    EXPECTED_BREAK = "expected_break"
    EXPECTED_REFUSAL = "expected_refusal"
    TESTS_REMOVED = "tests_removed"
    CHANGED_EXPECTATIONS = "changed_expectations"
    STILL_FAILING = "still_failing"
    NEW_TESTS = "new_tests"
    WAIVED = "waived"
    OWN_POLICY = "own_policy"
    ATTESTED = "attested"


FAILING = frozenset({Code.BUILD_FAILED, Code.GATE_FAILED})


class Reason(Record):
    """A reason decides the verdict. A note has the same shape and does not."""

    code: Code
    message: str
    next_step: str
    gate: str | None = None
    pulls: tuple[str, ...] = ()
    commits: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    finding: int | None = None
    """Its number, for ``finding_open``."""
    repaired: bool = False
    """The author has marked that finding as repaired, so a reviewer acts next."""
