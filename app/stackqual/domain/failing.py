"""What is ok on neither side. It is no evidence, and may mean that the gate ran wrongly."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stackqual.domain.reasons import Code, Reason
from stackqual.domain.signatures import signature
from stackqual.domain.wording import counted, cut, listed

_NAMED = 100


@dataclass(frozen=True, slots=True)
class Unwell:
    """A test, item or measurement that is ok on neither side."""

    name: str
    cause: str
    weight: int = 1
    """How many it stands for, as a skipped module does for its tests."""


def mostly_failing(
    gate: str, noun: str, unwell: Sequence[Unwell], total: int, remedy: str, where: str = ""
) -> Iterator[Reason]:
    """The caller leaves what the policy expects, or a waiver names, out of both numbers.

    ``remedy`` says what to do if they are meant to be so.
    """
    if 2 * (number := sum(one.weight for one in unwell)) > total:
        are = "are" if number > 1 else "is"
        yield _reason(
            Code.MOSTLY_FAILING,
            gate,
            f"In gate {gate}{where}, {number:,} of {counted(total, noun)} {are} ok on neither side",
            unwell,
            "Give them what they lack. If the sandbox hides it, list its folder in "
            f"STACKQUAL_SANDBOX_PATHS. If this is how they are meant to end, {remedy}.",
        )


def still_failing(gate: str, noun: str, unwell: Sequence[Unwell]) -> Iterator[Reason]:
    if names := {one.name for one in unwell}:
        fail = "fail" if len(names) > 1 else "fails"
        yield _reason(
            Code.STILL_FAILING,
            gate,
            f"In gate {gate}, {counted(len(names), noun)} {fail} on both sides",
            unwell,
            "Repair that on the target. Until then it says nothing about a pull.",
        )


def _reason(code: Code, gate: str, what: str, unwell: Sequence[Unwell], step: str) -> Reason:
    names = list(dict.fromkeys(one.name for one in unwell))
    message = f"{what}: {listed(names)}. {_commonest(unwell)}"
    files = tuple(names[:_NAMED])
    return Reason(code=code, message=message, next_step=step, gate=gate, files=files)


def _commonest(unwell: Sequence[Unwell]) -> str:
    counts, examples = Counter[str](), dict[str, str]()
    for one in unwell:
        counts[key := signature(one.cause, one.name)] += one.weight
        examples.setdefault(key, one.cause)
    ((key, number),) = counts.most_common(1)
    heading = f"Commonest cause ({number:,} of them)" if number > 1 else "Cause of the first"
    heading = heading if len(counts) > 1 else "Cause"
    return f"{heading}: {cut(examples[key], 500)}"
