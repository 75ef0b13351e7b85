"""Whether a gate's rules met anything, since a rule that saw nothing is no evidence."""

from collections import Counter
from collections.abc import Sequence

from stackqual.domain.corpora import Item
from stackqual.domain.reasons import Code
from stackqual.domain.reports import Outcome
from stackqual.domain.trial import Result, Trial, outcome_of
from stackqual.domain.wording import cell_name, counted, listed
from stackqual.gates.checks.rules import Rule
from stackqual.gates.reading import UNREAD


def add_coverage(
    result: Result,
    trial: Trial,
    cells: Sequence[tuple[dict[str, str], list[Rule]]],
    items: Sequence[Item],
) -> None:
    paths = {item.key: item.path for item in items}
    outputs, matched, broken = Counter[str](), Counter[str](), Counter[str]()
    unread: dict[str, str] = {}
    blind: list[tuple[dict[str, str], str]] = []
    for cell, rules in cells:
        recipe = trial.recipe(trial.candidate, cell)
        known = trial.ledger.facts.evidence.observations(recipe.key)
        runs = {path: known[key][max(known[key])] for key, path in paths.items() if known.get(key)}
        read = [run for run in runs.values() if "matched" in run.detail]
        for label in (rule.label for rule in rules):
            outputs[label] += len(read)
            matched[label] += sum(run.detail["matched"][label] for run in read)
            broken[label] += sum(int(run.defects.get(f"rule {label}", (0,))[0]) for run in read)
        failed = {path: run.message for path, run in runs.items() if UNREAD in run.defects}
        unread |= failed
        if failed and not read:
            blind.append((cell, f"{min(failed)}: {failed[min(failed)]}"))
    if outputs:
        result.detail["rules"] = [
            {
                "name": name,
                "outputs": number,
                "matched": matched[name],
                "violations_total": broken[name],
            }
            for name, number in outputs.items()
        ]
    if result.outcome is not Outcome.PASS:
        return

    step = "Check that the gate's disassembler knows this target, and what the tool writes."
    if blind:
        cell, example = blind[0]
        where = f" with {cell_name(cell)}" if cell else ""
        message = f"Gate {trial.name} saw no instruction in any output{where}. {example}"
        result.reasons.append(trial.reason(Code.NO_EVIDENCE, message, step))
        result.outcome = outcome_of(result.reasons)
        return
    if unread:
        message = (
            f"Gate {trial.name} saw no instruction in {counted(len(unread), 'output')}, "
            f"which failed before too: {listed(unread)}."
        )
        result.notes.append(trial.reason(Code.NO_EVIDENCE, message, step))
    # That nothing matches is just what `never` wants, as long as it saw some code.
    idle = {
        repr(rule.label): None
        for _, rules in cells
        for rule in rules
        if not (outputs if rule.never else matched)[rule.label]
    }
    if idle:
        message = (
            f"In gate {trial.name}, no instruction came under the rule {listed(idle, last='or')}."
        )
        step = "Check the pattern, or add an item for which the tool writes such an instruction."
        result.notes.append(trial.reason(Code.NO_EVIDENCE, message, step))
