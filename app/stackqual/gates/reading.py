"""From one output's instructions to what its run counts as."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stackqual.domain.observations import Observation, Status
from stackqual.gates.bench import Bench
from stackqual.gates.checks.code import Code
from stackqual.gates.checks.code_findings import Finding, Inspection, new_words
from stackqual.gates.checks.rules import Rule

UNREAD = "unread"
"""The defect of an output whose instructions could not be looked at."""


class Reading:
    """Where there is no code to read, a string says why."""

    def __init__(
        self,
        code: Code | str,
        source: Path,
        output: Path,
        rules: Sequence[Rule],
        *,
        decodes: bool,
        rewrites: bool,
    ) -> None:
        self.source, self._output, self._code = source, output, code
        self._rules, self._decodes, self._rewrites = rules, decodes, rewrites
        self._inspection, self._undecoded, self.needs_input = None, False, False
        if isinstance(code, Code):
            self._inspection = found = Inspection(code, rules)
            self._undecoded = decodes and any(code.undecoded())
            self.needs_input = found.needs_input or self._undecoded or (found.empty and rewrites)

    def judge(self, run: Observation, original: Code | str | None, bench: Bench) -> Observation:
        code, inspection = self._code, self._inspection
        before = original if isinstance(original, Code) else None
        if isinstance(code, str):
            return self._unread(run, code, bench)
        assert inspection is not None
        if inspection.empty:
            why = self._missing_code(before)
            return self._unread(run, why, bench) if why else run

        findings: dict[str, Finding] = {}
        if self._undecoded and (words := new_words(before, code)).count:
            findings["disassembles"] = words
        findings |= inspection.findings(before)
        matched = {rule.label: inspection.matched[n] for n, rule in enumerate(self._rules)}
        run = replace(run, detail={**run.detail, "matched": matched})
        if not findings:
            return run
        examples = [
            {"check": check, "count": finding.count, **example}
            for check, finding in findings.items()
            for example in finding.examples
        ]
        return self._wrong(
            replace(run, detail={**run.detail, "violations": examples}),
            [f"{check}: {finding.message}" for check, finding in findings.items()],
            {check: (finding.count,) for check, finding in findings.items()},
            bench,
        )

    def _missing_code(self, before: Code | None) -> str | None:
        """Why an output without instructions is not simply data, if it is not."""
        from stackqual.gates.checks.elf import has_code  # slow to import

        if has_code(self._output):
            return "the disassembler shows none of the output's code"
        if self._rewrites and (has_code(self.source) or (before and not before.is_empty())):
            return "the input has instructions and the output has none"
        is_data = has_code(self._output) is False or before is not None
        return None if self._rewrites and is_data else "the output has no instructions"

    def _unread(self, run: Observation, why: str, bench: Bench) -> Observation:
        check, why = "disassembles" if self._decodes else "rules", bench.readable(why)
        problems = {**run.detail.get("problems", {}), check: [why]}
        run = replace(run, detail={**run.detail, "problems": problems})
        return self._wrong(run, [f"{check}: {why}"], {UNREAD: (1,)}, bench)

    def _wrong(
        self, run: Observation, said: list[str], defects: dict[str, tuple[int]], bench: Bench
    ) -> Observation:
        return replace(
            run,
            status=Status.WRONG,
            message=bench.readable("; ".join(filter(None, [run.message, *said]))),
            defects={**run.defects, **defects},
            blobs=run.blobs or {"output": bench.blobs.put_file(self._output)},
        )
