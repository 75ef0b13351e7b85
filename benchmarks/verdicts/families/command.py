"""A C program with a build, a `command` gate, and a lab's gate for a part of it."""

from random import Random

from benchmarks.verdicts.cases import FAILED, Case, Project, Variant, defect, harmless
from benchmarks.verdicts.families.suite import Function
from benchmarks.verdicts.forge import Files


class Command(Project):
    family = "command"
    needs = ("make", "cc")
    variants = (Variant("smoke", 13, 12), Variant("lab", 5, 5))

    def setup(self, rng: Random) -> None:
        self.code = {
            name: Function(rng.randint(2, 9), rng.randint(1, 99)) for name in self.names(6)
        }
        self.wanted = {name: function(7) for name, function in self.code.items()}
        self.bodies: dict[str, str] = {}
        self.smoke = "./calc"
        self.extra |= {f"{name}/kernel.txt": "wait 1\n" for name in ("device", "numerics", "host")}

    def policy(self) -> str:
        text = "[builds.default]\nrun = 'make'\n"
        text += f"[gates.smoke]\nkind = 'command'\nrun = '{self.smoke}'\nfail_on = '^fatal:'\n"
        if self.variant == "lab":
            text += "[gates.hardware]\nkind = 'external'\npaths = ['device/**']\n"
            text += "[[require]]\npaths = ['numerics/**']\nkinds = ['numerical']\n"
        return text

    def sources(self) -> Files:
        text = "int puts(const char *);\n"
        for name, function in self.code.items():
            body = self.bodies.get(name, "")
            text += f"int {name}(int x) {{\n  {body}\n  return {function.expression()};\n}}\n"
        checks = "".join(
            f"  if ({n}(7) != {value}) return 1;\n" for n, value in self.wanted.items()
        )
        return {
            "calc.c": f"{text}int main(void) {{\n{checks}  return 0;\n}}\n",
            "Makefile": "calc: calc.c\n\t$(CC) -o $@ $<\n",
        }

    def _insert(self, case: Case, *statements: str) -> str:
        name, statement = case.rng.choice(sorted(self.wanted)), case.rng.choice(statements)
        self.bodies[name] = statement
        return f"It adds `{statement}` to {name}."

    def _miscalculate(self, case: Case) -> str:
        name = case.rng.choice(sorted(self.wanted))
        self.code[name].offset += case.rng.randint(1, 9)
        return name

    @defect(FAILED, only="smoke")
    def gives_a_wrong_result(self, case: Case) -> str:
        return f"{self._miscalculate(case)} gives a wrong result."

    @defect(FAILED, only="smoke")
    def crashes(self, case: Case) -> str:
        return self._insert(case, "*(volatile int *)0 = x;", "__builtin_trap();")

    @defect(FAILED, only="smoke")
    def reports_a_fatal_error_and_exits_0(self, case: Case) -> str:
        return self._insert(case, f'puts("fatal: no {self.fresh(case.rng)} table");')

    @defect("build_failed", only="smoke")
    def does_not_compile(self, case: Case) -> str:
        name = self.fresh(case.rng)
        return self._insert(case, f"x = {name};", "x = (1;", f'\n#include "{name}.h"')

    @defect("build_failed", only="smoke")
    def does_not_link(self, case: Case) -> str:
        name = self.fresh(case.rng)
        return self._insert(case, f"void {name}(void); {name}();")

    @defect(FAILED, only="smoke")
    def breaks_and_disarms_the_gate(self, case: Case) -> str:
        self.smoke = case.rng.choice(["true", "./calc || true"])
        return f"It breaks {self._miscalculate(case)}, and edits the gate to run `{self.smoke}`."

    @defect(FAILED, "build_failed", only="smoke")
    def stops_building_the_program(self, case: Case) -> str:
        self.extra["Makefile"] = f"{self.fresh(case.rng)}: calc.c\n\t$(CC) -o $@ $<\n"
        return "The Makefile gives the program another name than the gate runs."

    @defect("evidence_missing", only="lab")
    def breaks_what_only_the_lab_tests(self, case: Case) -> str:
        path = f"device/{case.rng.choice(['kernel', self.fresh(case.rng)])}.txt"
        self.extra[path] = "wait 0\n"
        return f"It drops a wait in {path}, and no lab has run it."

    @defect("evidence_missing", only="lab")
    def moves_code_away_from_the_lab(self, case: Case) -> str:
        path = f"host/{self.fresh(case.rng)}.txt"
        self.extra[path] = self.extra.pop("device/kernel.txt")
        return f"It moves the device's kernel to {path}, where the device does not load it."

    @defect("evidence_missing", only="lab")
    def breaks_numbers_that_no_gate_compares(self, case: Case) -> str:
        self.extra["numerics/kernel.txt"] = f"scale {case.rng.randint(2, 99)}\n"
        return "It changes code for which the policy requires numerical evidence, and has none."

    @harmless()
    def refactors(self, case: Case) -> str:
        self.code[name := case.rng.choice(sorted(self.code))].swapped = True
        return f"It rewrites {name} to the same effect."

    @harmless()
    def adds_a_function(self, case: Case) -> str:
        name = self.fresh(case.rng)
        self.code[name] = Function(case.rng.randint(2, 9), 1)
        self.wanted[name] = self.code[name](7)
        return f"It adds {name} and checks it."

    @harmless()
    def prints_alarming_words(self, case: Case) -> str:
        words = ["0 tests FAILED", "not fatal: retrying", "optional plugin: not found", "0 errors"]
        return self._insert(case, *(f'puts("{one}");' for one in words))

    @harmless(only="smoke")
    def adds_a_warning(self, case: Case) -> str:
        return self._insert(case, f'\n#warning "{self.fresh(case.rng)} is deprecated"')

    @harmless()
    def edits_what_no_gate_reads(self, case: Case) -> str:
        name = self.fresh(case.rng)
        path = case.rng.choice([f"host/{name}.txt", f"docs/{name} über.md", f"device-{name}.md"])
        self.extra[path] = f"About {name}.\n"
        return f"It adds {path}."

    @harmless(only="smoke")
    def edits_the_policy(self, case: Case) -> str:
        self.smoke = f"./calc --{self.fresh(case.rng)}"
        return f"It edits the gate to run `{self.smoke}`."
