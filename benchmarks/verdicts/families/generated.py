"""Tables that an updater generates from definitions, of which one is stale on the target."""

from random import Random

from benchmarks.verdicts.cases import FAILED, Case, Project, Variant, defect, harmless
from benchmarks.verdicts.forge import Files

_UPDATER = """\
#!/bin/sh
# With no arguments, it updates every table.
[ $# = 0 ] && set -- tables/*.def
for file; do
  [ -f "${file%.*}.def" ] || continue
  awk '{ print "#define " $1 " " $2 * SCALE }' "${file%.*}.def" >"${file%.*}.h" || exit
done
"""


class Generated(Project):
    family = "generated"
    variants = (Variant("whole", 9, 8), Variant("changed", 7, 7))

    def setup(self, rng: Random) -> None:
        self.scale, self.ending = rng.randint(2, 5), ""
        self.definitions = {
            name: {word: rng.randint(1, 99) for word in self.names(5)} for name in self.names(5)
        }
        self.headers: dict[str, dict[str, int]] = {}
        for name in self.definitions:
            self._regenerate(name)
        self.stale, *self.current = self.definitions
        self.stale_key = rng.choice(sorted(self.headers[self.stale]))
        self.headers[self.stale][self.stale_key] += 1

    def policy(self) -> str:
        run = "run = './update'"
        if self.variant == "changed":
            run = "run = '{base}/update {changed}'\npaths = ['tables/*']"
        return f"[gates.tables]\nkind = 'generated'\n{run}\n[gates.source]\nkind = 'source'\n"

    def sources(self) -> Files:
        files = {"update": _UPDATER.replace("SCALE", str(self.scale)) + self.ending}
        for name, table in self.definitions.items():
            files[f"tables/{name}.def"] = "".join(f"{k} {v}\n" for k, v in table.items())
        for name, table in self.headers.items():
            files[f"tables/{name}.h"] = "".join(f"#define {k} {v}\n" for k, v in table.items())
        return files

    def _regenerate(self, name: str) -> None:
        self.headers[name] = {key: n * self.scale for key, n in self.definitions[name].items()}

    def _edit(self, case: Case, name: str) -> str:
        """Change one definition or add one, and give its key."""
        table = self.definitions[name]
        key = case.rng.choice([*sorted({*table} - {self.stale_key}), self.fresh(case.rng)])
        table[key] = table.get(key, 0) + case.rng.randint(1, 9)
        return key

    @defect(FAILED)
    def forgets_to_regenerate(self, case: Case) -> str:
        name = case.rng.choice(self.current)
        return f"It edits {self._edit(case, name)} in {name}.def, and not the header."

    @defect(FAILED)
    def edits_the_output_by_hand(self, case: Case) -> str:
        table = self.headers[name := case.rng.choice(self.current)]
        table[case.rng.choice(sorted(table))] += case.rng.randint(1, 9)
        return f"It edits {name}.h, and not its definition."

    @defect(FAILED)
    def makes_a_stale_file_staler(self, case: Case) -> str:
        return f"It edits {self._edit(case, self.stale)}, whose header was stale in another line."

    @defect(FAILED)
    def regenerates_one_of_two(self, case: Case) -> str:
        done, forgotten = case.rng.sample(self.current, 2)
        self._edit(case, done)
        self._edit(case, forgotten)
        self._regenerate(done)
        return f"It edits {done} and {forgotten}, and regenerates only the first."

    @defect(FAILED)
    def leaves_out_a_new_output(self, case: Case) -> str:
        self.definitions[name := self.fresh(case.rng)] = {self.fresh(case.rng): 1}
        return f"It adds {name}.def without its header."

    @defect(FAILED, only="whole")
    def deletes_an_output(self, case: Case) -> str:
        del self.headers[name := case.rng.choice(self.current)]
        return f"It deletes {name}.h, which is still generated."

    @defect(FAILED, only="whole")
    def changes_the_updater_alone(self, case: Case) -> str:
        self.scale += case.rng.randint(1, 3)
        kept = case.rng.choice(self.current)
        for name in {*self.definitions} - {kept}:
            self._regenerate(name)
        return f"It changes the updater, and regenerates all but {kept}.h."

    @defect(FAILED, only="whole")
    def breaks_the_updater(self, case: Case) -> str:
        self.ending = f"cp tables/{self.fresh(case.rng)}.h include/\n"
        return "The updater now ends with an error."

    @harmless()
    def edits_and_regenerates(self, case: Case) -> str:
        names = case.rng.sample(self.current, case.rng.randint(1, 3))
        for name in names:
            self._edit(case, name)
            self._regenerate(name)
        return f"It edits and regenerates {', '.join(names)}."

    @harmless()
    def refreshes_the_stale_file(self, case: Case) -> str:
        self._edit(case, self.stale)
        self._regenerate(self.stale)
        return f"It edits and regenerates {self.stale}, which was stale."

    @harmless()
    def shifts_the_stale_line(self, case: Case) -> str:
        key, value = self.fresh(case.rng), case.rng.randint(1, 99)
        self.definitions[self.stale] = {key: value} | self.definitions[self.stale]
        self.headers[self.stale] = {key: value * self.scale} | self.headers[self.stale]
        return f"It adds {key} to the top of both files of {self.stale}, which stays as stale."

    @harmless()
    def adds_a_table(self, case: Case) -> str:
        self.definitions[name := self.fresh(case.rng)] = {self.fresh(case.rng): 3}
        self._regenerate(name)
        return f"It adds {name}.def and its header."

    @harmless()
    def renames_a_table(self, case: Case) -> str:
        old, new = case.rng.choice(self.current), self.fresh(case.rng)
        self.definitions[new], self.headers[new] = self.definitions.pop(old), self.headers.pop(old)
        return f"It renames both files of {old} to {new}."

    @harmless()
    def adds_a_hand_written_file(self, case: Case) -> str:
        self.headers[name := self.fresh(case.rng)] = {self.fresh(case.rng): 7}
        return f"It adds {name}.h, which has no definition and which the updater leaves alone."

    @harmless(only="whole")
    def changes_the_updater_and_all_outputs(self, case: Case) -> str:
        self.scale += case.rng.randint(1, 3)
        for name in self.definitions:
            self._regenerate(name)
        return "It changes the updater, and regenerates every header."
