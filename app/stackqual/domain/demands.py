"""What the policy asks of a pull as a whole: its scope, ``[[require]]``, and any evidence."""

from collections.abc import Iterator, Mapping

from wcmatch import glob

from stackqual.domain.policy import POLICY_FILE, Policy, touches
from stackqual.domain.reasons import Code, Reason
from stackqual.domain.reports import Outcome
from stackqual.domain.stack import Stack
from stackqual.domain.trial import Result
from stackqual.domain.wording import listed


def out_of_scope(policy: Policy, stack: Stack) -> Reason | None:
    """Scope by path needs a clean audit: otherwise merging lands more than the own change."""
    if policy.targets and not glob.globmatch(stack.target, policy.targets, flags=glob.GLOBSTAR):
        message = f"The policy covers {listed(policy.targets)}, not {stack.target}."
    elif stack.changes and not stack.reasons and not touches(stack.changes, policy.paths):
        message = f"The pull touches nothing in {listed(policy.paths or (), last='or')}."
    else:
        return None
    return Reason(code=Code.OUT_OF_SCOPE, message=message, next_step="Nothing is needed.")


def unmet(policy: Policy, stack: Stack, results: Mapping[str, Result]) -> Iterator[Reason]:
    """A required gate that applies and has not passed speaks for itself, so it is left out."""
    speaking = {
        name
        for name, result in results.items()
        if result.outcome is Outcome.PASS or result.outcome.pending or policy.gates[name].required
    }
    kinds = {policy.gates[name].kind for name in speaking}
    for requirement in policy.require:
        lacking = [f"a passing {kind} gate" for kind in requirement.kinds if kind not in kinds]
        lacking += [f"gate {name} to pass" for name in requirement.gates if name not in speaking]
        if lacking and (files := touches(stack.changes, requirement.paths)):
            yield Reason(
                code=Code.EVIDENCE_MISSING,
                message=f"A change to {listed(files, 3)} needs {listed(lacking)}.",
                next_step="Have the target's policy run such a gate on these paths.",
                files=tuple(files[:100]),
            )


def nothing_passed(results: Mapping[str, Result]) -> Reason:
    return Reason(
        code=Code.NO_EVIDENCE,
        message="No gate passed." if results else "No gate applies to this pull.",
        next_step="Have the target's policy run a required gate on the paths that it changes.",
    )


def policy_notes(policy: Policy, stack: Stack) -> Iterator[Reason]:
    """Say so when the pull edits what judges it, since those edits were not used."""
    folders = tuple(f"{c.path}/" for c in policy.corpora.values() if not c.on_workers)
    edited = [
        change.path
        for change in stack.changes
        if change.path == POLICY_FILE
        or (change.status != "added" and change.path.startswith(folders))
    ]
    if edited:
        yield Reason(
            code=Code.POLICY_CHANGED,
            message=f"The pull changes {listed(edited, 3)}, but is judged without that change.",
            next_step="Review it by eye: it will judge later pulls once merged.",
            files=tuple(edited[:100]),
        )
