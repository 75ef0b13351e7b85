"""A `{changed}` lint gate over files of which some have old errors."""

from random import Random

from benchmarks.verdicts.cases import FAILED, Case, Project, Variant, defect, harmless
from benchmarks.verdicts.forge import Files

_RUFF = "ruff check --no-cache --isolated --select F"
_COMMANDS = {
    "ruff": f"{_RUFF} {{changed}}",
    "ruff-concise": f"{_RUFF} --output-format concise {{changed}}",
    "cc": "cc -fsyntax-only -Wall -Werror {changed}",
    "grep": '! grep -Hn "unused\\|missing" {changed}',
}


class Lint(Project):
    """A file is a list of functions, each with a name and a fault, which may be empty."""

    family = "lint"
    needs = ("ruff", "cc")
    variants = tuple(Variant(name, 6, 6) for name in _COMMANDS)

    def setup(self, rng: Random) -> None:
        self.suffix = "c" if self.variant == "cc" else "py"
        self.modules = {name: [[f, ""] for f in self.names(4)] for name in self.names(5)}
        self.dirty, self.clean = [*self.modules][:2], [*self.modules][2:]
        for name in self.dirty:
            for function, fault in zip(
                rng.sample(self.modules[name], 2), ("unused_a", "unused_b"), strict=True
            ):
                function[1] = fault

    def policy(self) -> str:
        gate = f"kind = 'command'\nrun = '{_COMMANDS[self.variant]}'\n"
        return (
            f"[gates.lint]\n{gate}paths = ['**/*.{self.suffix}']\n[gates.source]\nkind = 'source'\n"
        )

    def sources(self) -> Files:
        return {
            f"src/{name}.{self.suffix}": "\n".join(self._function(*one) for one in functions)
            for name, functions in self.modules.items()
        }

    def _function(self, name: str, fault: str) -> str:
        if fault == "include":
            return f'#include "{name}.h"\n'
        result = fault if fault.startswith("missing") else "x +" if fault == "syntax" else "x + 1"
        unused = fault.startswith("unused")
        if self.suffix == "c":
            body = f"  int {fault} = 1;\n" * unused
            return f"int {name}(int x) {{\n{body}  return {result};\n}}\n"
        body = f"    {fault} = 1\n" * unused
        return f"def {name}(x):\n{body}    return {result}\n"

    def _add(self, case: Case, module: str, fault: str = "") -> None:
        functions = self.modules.setdefault(module, [])
        functions.insert(case.rng.randint(0, len(functions)), [self.fresh(case.rng), fault])

    def _fault(self, case: Case) -> str:
        return f"{case.rng.choice(['unused', 'missing'])}_{self.fresh(case.rng)}"

    def _fix(self, case: Case, module: str) -> None:
        case.rng.choice([one for one in self.modules[module] if one[1]])[1] = ""

    def _rename(self, case: Case) -> str:
        name = case.rng.choice(["{}", "util/{}"]).format(self.fresh(case.rng))
        self.modules[name] = self.modules.pop(case.rng.choice(self.dirty))
        return name

    @defect(FAILED)
    def spoils_a_clean_file(self, case: Case) -> str:
        self._add(case, name := case.rng.choice(self.clean), self._fault(case))
        return f"It adds an error to {name}, which had none."

    @defect(FAILED)
    def adds_to_old_errors(self, case: Case) -> str:
        self._add(case, name := case.rng.choice(self.dirty), self._fault(case))
        return f"It adds an error to {name}, which had two."

    @defect(FAILED)
    def repeats_an_old_error(self, case: Case) -> str:
        self._add(case, name := case.rng.choice(self.dirty), "unused_a")
        return f"It adds an error to {name} with the very words of an old one."

    @defect(FAILED)
    def trades_one_error_for_another(self, case: Case) -> str:
        self._fix(case, name := case.rng.choice(self.dirty))
        self._add(case, name, self._fault(case))
        return f"It fixes an error of {name} and adds another."

    @defect(FAILED)
    def trades_for_an_error_that_differs_by_a_digit(self, case: Case) -> str:
        name = case.rng.choice(self.dirty)
        self._add(case, name, "missing_1")
        case.forge.advance("main", case.change(self))
        case.target = self.files()
        next(one for one in self.modules[name] if one[1] == "missing_1")[1] = ""
        self._add(case, name, f"missing_{case.rng.randint(2, 9)}")
        return f"It fixes an undefined name in {name}, and adds one that differs by a digit."

    @defect(FAILED)
    def moves_an_error_to_a_clean_file(self, case: Case) -> str:
        old, new = case.rng.choice(self.dirty), case.rng.choice(self.clean)
        next(one for one in self.modules[old] if one[1] == "unused_a")[1] = ""
        self._add(case, new, "unused_a")
        return f"It fixes an error of {old}, and makes the same mistake in new code of {new}."

    @defect(FAILED)
    def adds_a_file_with_an_error(self, case: Case) -> str:
        self._add(case, name := self.fresh(case.rng), self._fault(case))
        self._add(case, case.rng.choice(self.dirty))
        return f"It adds {name} with an error, and edits a file with old ones."

    @defect(FAILED)
    def renames_and_adds_an_error(self, case: Case) -> str:
        self._add(case, name := self._rename(case), self._fault(case))
        return f"It renames a file with old errors to {name}, and adds one."

    @defect(FAILED, unless="grep")
    def adds_a_syntax_error(self, case: Case) -> str:
        self._add(case, name := case.rng.choice(self.dirty), "syntax")
        return f"It adds a syntax error to {name}, which had two lesser errors."

    @defect(FAILED, "baseline_broken", "incomplete", only="cc")
    def adds_an_error_behind_a_fatal_one(self, case: Case) -> str:
        name, header = case.rng.choice(self.clean), [self.fresh(case.rng), "include"]
        self.modules[name].insert(0, header)
        case.forge.advance("main", case.change(self))
        case.target = self.files()
        self.modules[name].append([self.fresh(case.rng), self._fault(case)])
        return f"It adds an error to {name}, where the compiler gives up at an old missing header."

    @harmless()
    def edits_a_clean_file(self, case: Case) -> str:
        self._add(case, name := case.rng.choice(self.clean))
        return f"It adds a function to {name}."

    @harmless()
    def shifts_old_errors(self, case: Case) -> str:
        name = case.rng.choice(self.dirty)
        self.modules[name][:0] = [[self.fresh(case.rng), ""] for _ in range(case.rng.randint(1, 5))]
        return f"It adds functions above the old errors of {name}."

    @harmless()
    def fixes_one_of_two_errors(self, case: Case) -> str:
        self._fix(case, name := case.rng.choice(self.dirty))
        return f"It fixes one of the two errors of {name}."

    @harmless()
    def reorders_functions(self, case: Case) -> str:
        self.modules[name := case.rng.choice(self.dirty)].reverse()
        return f"It reverses the order of the functions of {name}, which has old errors."

    @harmless()
    def renames_a_file_with_old_errors(self, case: Case) -> str:
        return f"It renames a file with old errors to {self._rename(case)}."

    @harmless()
    def adds_a_clean_file_beside_old_errors(self, case: Case) -> str:
        self._add(case, name := self.fresh(case.rng))
        for old in self.dirty:
            self._add(case, old)
        return f"It adds {name}, and edits both files with old errors."

    @harmless()
    def deletes_a_file_and_edits_another(self, case: Case) -> str:
        gone, edited = case.rng.sample(self.dirty, 2)
        del self.modules[gone]
        self._add(case, edited)
        return f"It deletes {gone}, and edits {edited}, which has old errors."
