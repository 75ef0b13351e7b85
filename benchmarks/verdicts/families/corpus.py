"""A tool over a corpus in the repository, with an old failure and an old refusal."""

from random import Random

from benchmarks.verdicts.cases import FAILED, Case, Project, Variant, defect, harmless
from benchmarks.verdicts.forge import Files

FAILS = 'echo "error: cannot select $word" >&2; exit 1'
_REFUSES = 'echo "unsupported: $word" >&2; exit 3'
_CRASHES = "kill -SEGV $$"
_OUTPUT = r"printf 'main:\n\ts_wait_xcnt 0x0\n\ts_set_vgpr_msb %s\n\ts_endpgm\n' $number"


class Translator(Project):
    """Each item holds a word, and the tool has a line of shell for the words that are special."""

    size = 8
    folder = "corpus"

    def setup(self, rng: Random) -> None:
        self.items = {name: f"{name} {rng.randint(1, 99)}\n" for name in self.names(self.size)}
        self.failing, self.refused, *self.working = self.items
        self.special = {self.failing: FAILS, self.refused: _REFUSES}
        self.start = ""

    def policy(self) -> str:
        text = f"[corpora.items]\npath = '{self.folder}'\n"
        text += "[gates.translate]\nkind = 'corpus'\ncorpus = 'items'\nrefused = { exit = 3 }\n"
        if self.variant == "matrix":
            return text + "matrix = { level = [0, 2] }\nrun = '{tree}/tool {input} {level}'\n"
        return text + "run = '{tree}/tool {input} >{output}'\n"

    def tool(self) -> str:
        lines = "".join(f"  {word}) {action};;\n" for word, action in self.special.items())
        start = f'#!/bin/sh\nread -r word number <"$1"\n{self.start}'
        return f"{start}case $word in\n{lines}esac\n{_OUTPUT}\n"

    def corpus(self) -> Files:
        return {f"{name}.txt": text for name, text in self.items.items()}

    def sources(self) -> Files:
        return {"tool": self.tool(), **{f"corpus/{n}": text for n, text in self.corpus().items()}}

    def _make(self, case: Case, action: str) -> str:
        self.special[name := case.rng.choice(self.working)] = action
        return name


class Corpus(Translator):
    family = "corpus"
    variants = (Variant("plain", 13, 12), Variant("matrix", 6, 6), Variant("rules", 5, 5))

    def policy(self) -> str:
        rule = "[[gates.translate.rules]]\nname = 'wait first'\neach = 's_set_vgpr_msb'\n"
        return super().policy() + f"{rule}preceded_by = 's_wait_xcnt'\n" * (self.variant == "rules")

    @defect(FAILED)
    def fails_on_an_item(self, case: Case) -> str:
        return f"It fails on {self._make(case, FAILS)}."

    @defect(FAILED)
    def crashes_on_an_item(self, case: Case) -> str:
        return f"It crashes on {self._make(case, _CRASHES)}."

    @defect(FAILED)
    def writes_nothing(self, case: Case) -> str:
        return f"It exits 0 with no output for {self._make(case, 'exit 0')}."

    @defect(FAILED)
    def refuses_an_item(self, case: Case) -> str:
        return f"It refuses {self._make(case, _REFUSES)}, which worked."

    @defect(FAILED)
    def crashes_where_it_failed(self, case: Case) -> str:
        self.special[name := case.rng.choice([self.failing, self.refused])] = _CRASHES
        return f"It crashes on {name}, where it gave an error."

    @defect(FAILED)
    def trades_one_failure_for_another(self, case: Case) -> str:
        del self.special[self.failing]
        return f"It fixes {self.failing}, and fails on {self._make(case, FAILS)} in the same words."

    @defect(FAILED, "unexpected_break")
    def breaks_and_deletes_the_item(self, case: Case) -> str:
        del self.items[name := self._make(case, FAILS)]
        return f"It fails on {name}, and deletes that item."

    @defect(FAILED, "unexpected_break")
    def breaks_and_edits_the_item(self, case: Case) -> str:
        self.items[name := self._make(case, FAILS)] = f"{self.fresh(case.rng)} 1\n"
        return f"It fails on {name}, and edits that item until it works."

    @defect("expectation_unmet")
    def wrongly_claims_no_change(self, case: Case) -> str:
        case.body = "Expect: no-change"
        return f"It claims no change, and changes the output of {self._make(case, 'number=100')}."

    @defect("expectation_unmet")
    def wrongly_claims_a_fix(self, case: Case) -> str:
        case.body = "Expect: improvement"
        self.special[self.failing] = f'echo "error: no {self.fresh(case.rng)}" >&2; exit 1'
        return f"It claims a fix, and {self.failing} only fails in other words."

    @defect(FAILED, only="matrix")
    def fails_in_one_cell(self, case: Case) -> str:
        level = case.rng.choice([0, 2])
        return f"It fails on {self._make(case, f'[ $2 != {level} ] || exit 1')} at level {level}."

    @defect(FAILED, only="rules")
    def drops_the_wait(self, case: Case) -> str:
        name = self._make(case, r"printf 'main:\n\ts_set_vgpr_msb 1\n\ts_endpgm\n'; exit")
        return f"It leaves out the wait for {name}."

    @defect(FAILED, only="rules")
    def parts_the_wait_from_its_use(self, case: Case) -> str:
        between = case.rng.choice([r".LBB0_1:", r"\tv_mov_b32 v0, v1"])
        code = rf"main:\n\ts_wait_xcnt 0x0\n{between}\n\ts_set_vgpr_msb 1\n\ts_endpgm\n"
        name = self._make(case, f"printf '{code}'; exit")
        return f"For {name}, it puts {between} after the wait."

    @harmless()
    def changes_an_output(self, case: Case) -> str:
        return f"It changes the output of {self._make(case, 'number=100')}."

    @harmless("expectation_met")
    def refactors_and_claims_no_change(self, case: Case) -> str:
        case.body = "Expect: no-change"
        return f"It claims no change, and rewrites the path of {self._make(case, ':')}."

    @harmless("expectation_met")
    def fixes_an_item_and_says_so(self, case: Case) -> str:
        case.body = "Expect: improvement"
        self.special[name := case.rng.choice([self.failing, self.refused])] = "number=7"
        return f"It fixes {name}, and says so."

    @harmless()
    def rewords_an_old_failure(self, case: Case) -> str:
        self.special[self.failing] = f'echo "error: no {self.fresh(case.rng)}" >&2; exit 1'
        return f"It rewords the error for {self.failing}."

    @harmless()
    def refuses_where_it_failed(self, case: Case) -> str:
        self.special[self.failing] = _REFUSES
        return f"It refuses {self.failing} cleanly, where it failed."

    @harmless()
    def adds_an_item(self, case: Case) -> str:
        name = self.fresh(case.rng)
        self.items[case.rng.choice([name, f"more/{name}", f"{name} 2"])] = f"{name} 5\n"
        return f"It adds the item {name}, which works."

    @harmless()
    def renames_an_item(self, case: Case) -> str:
        old = case.rng.choice([self.failing, self.working[0]])
        self.items[new := self.fresh(case.rng)] = self.items.pop(old)
        return f"It renames the item {old} to {new}."

    @harmless("expected_break")
    def drops_a_feature_and_says_so(self, case: Case) -> str:
        del self.items[name := self._make(case, FAILS)]
        case.body = f"Expect: breaks {case.rng.choice(['', 'corpus/'])}{name}.txt"
        return f"It fails on {name}, deletes that item, and says `{case.body}`."

    @harmless()
    def warns_about_an_item(self, case: Case) -> str:
        return f"It warns about {self._make(case, 'echo warning: error-prone input >&2')}."
