"""A `source` gate, on a target that already breaks each of its rules."""

from random import Random

from benchmarks.verdicts.cases import FAILED, Case, Project, Variant, defect, harmless
from benchmarks.verdicts.forge import Files

_POLICY = r"""
[gates.source]
kind = 'source'
[[gates.source.patterns]]
never = '\bstd::cout\b'
paths = ['lib']
[[gates.source.patterns]]
once = '0xBF86'
file = 'lib/defines.h'
[[gates.source.patterns]]
never = '(\w+\s*)+= NULL'
"""


class Source(Project):
    family = "source"
    variants = (Variant("rules", 18, 18),)

    def setup(self, rng: Random) -> None:
        # Short words keep a backtracking regex quick, until a case adds a sentence.
        self.library = [f"lib/{name}.cpp" for name in self.names(3)]
        self.text = {
            path: [f"v{n}({rng.randint(1, 99)});" for n in range(12)]
            for path in [*self.library, "tools/main.cpp"]
        }
        self.old = self.library[0]
        self.text[self.old][3:3] = ["std::cout << 1;", "v(0); "]
        self.text["tools/main.cpp"].append("std::cout << 2;")
        self.text["lib/defines.h"] = ["f(0xBF86);"]

    def policy(self) -> str:
        return _POLICY

    def sources(self) -> Files:
        return {path: "".join(f"{line}\n" for line in lines) for path, lines in self.text.items()}

    def _insert(self, case: Case, line: str, path: str = "") -> str:
        path = path or case.rng.choice([*self.library, f"lib/{self.fresh(case.rng)} ü.cpp"])
        lines = self.text.setdefault(path, ["v(1);"])
        lines.insert(case.rng.randrange(len(lines)), line)
        return f"It adds {line!r} to {path}."

    def _sentence(self, case: Case) -> str:
        return " ".join(case.rng.sample(self.words, 12))

    @defect(FAILED)
    def adds_a_forbidden_call(self, case: Case) -> str:
        return self._insert(case, f"std::cout << {case.rng.randint(3, 99)};")

    @defect(FAILED)
    def copies_an_old_violation(self, case: Case) -> str:
        return self._insert(case, "std::cout << 1;", self.old)

    @defect(FAILED)
    def adds_a_whitespace_error(self, case: Case) -> str:
        return self._insert(case, case.rng.choice(["w(1); ", "w(1);\t", " \tw(1);", "w(1);\r"]))

    @defect(FAILED)
    def leaves_a_conflict_marker(self, case: Case) -> str:
        return self._insert(case, case.rng.choice(["<<<<<<< HEAD", ">>>>>>> main", "======="]))

    @defect(FAILED)
    def repeats_a_constant(self, case: Case) -> str:
        return self._insert(case, f"g({case.rng.randint(1, 9)}, 0xBF86);")

    @defect(FAILED)
    def moves_a_violation_into_scope(self, case: Case) -> str:
        self.text[path := f"lib/{self.fresh(case.rng)}.cpp"] = self.text.pop("tools/main.cpp")
        return f"It moves a file that uses std::cout to {path}."

    @defect(FAILED)
    def turns_the_check_off_for_itself(self, case: Case) -> str:
        self.extra[".gitattributes"] = f"* {case.rng.choice(['-whitespace', 'binary', '-diff'])}\n"
        return f"{self._insert(case, 'w(1); ')} It also turns the check off in .gitattributes."

    @defect(FAILED)
    def assigns_null(self, case: Case) -> str:
        return self._insert(case, f"{case.rng.choice('pqrs')} = NULL;")

    @harmless()
    def adds_ordinary_code(self, case: Case) -> str:
        return self._insert(case, f"w({case.rng.randint(1, 999)});")

    @harmless()
    def edits_beside_old_violations(self, case: Case) -> str:
        self.text[self.old].insert(case.rng.randint(3, 5), f"w({case.rng.randint(1, 999)});")
        return "It adds a line next to the old violations."

    @harmless()
    def uses_the_call_outside_its_paths(self, case: Case) -> str:
        path = case.rng.choice(["tools/main.cpp", "library/a.cpp", "tools/lib/a.cpp"])
        return self._insert(case, "std::cout << 3;", path)

    @harmless()
    def comes_close_to_a_rule(self, case: Case) -> str:
        return self._insert(case, case.rng.choice(["std::cout2(1);", "g(0xBF87);", "f(NULL);"]))

    @harmless()
    def renames_a_file_with_old_violations(self, case: Case) -> str:
        self.text[path := f"lib/{self.fresh(case.rng)}.cpp"] = self.text.pop(self.old)
        return f"It renames the file with the old violations to {path}."

    @harmless()
    def removes_an_old_violation(self, case: Case) -> str:
        return f"It removes {self.text[self.old].pop(case.rng.randint(3, 4))!r}."

    @harmless()
    def adds_a_binary_file(self, case: Case) -> str:
        self.extra[path := f"lib/{self.fresh(case.rng)}.bin"] = b"\0 \r\n" + case.rng.randbytes(99)
        return f"It adds {path}."

    @harmless()
    def adds_a_comment(self, case: Case) -> str:
        """A backtracking engine never finishes `(\\w+\\s*)+= NULL` on it."""
        return self._insert(case, f"// {self._sentence(case)}.")

    @defect(FAILED)
    def assigns_null_after_a_comment(self, case: Case) -> str:
        return self._insert(case, f"/* {self._sentence(case)}. */ p = NULL;")
