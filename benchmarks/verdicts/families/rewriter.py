"""A rewriter of real x86-64 or AArch64 programs, under the default checks.

The truth of each edit is confirmed by running the rewritten program.
"""

import subprocess
import sys
from random import Random

from benchmarks.verdicts.cases import FAILED, Case, Project, Variant, defect, harmless
from benchmarks.verdicts.forge import Files

_PROGRAM = """
#include <math.h>
#include <stdio.h>
volatile double x = NUMBER;
int main(void) { x = cos(x); return puts("ran") < 0; }
"""
_REWRITER = """\
import struct, sys

image = bytearray(open(sys.argv[1], "rb").read())
if image[:4] != b"\\x7fELF":
    sys.exit("error: not an ELF file")
LOAD, DYNAMIC, INTERP, NOTE, STACK = 1, 2, 3, 4, 0x6474E551
NEEDED, STRTAB, SYMTAB, RELA, DEBUG, VERNEED = 1, 5, 6, 7, 21, 0x6FFFFFFE
(table,), (count,) = struct.unpack_from("<Q", image, 32), struct.unpack_from("<H", image, 56)
segments = [list(struct.unpack_from("<IIQQQQQQ", image, table + 56 * i)) for i in range(count)]
TYPE, FLAGS, OFFSET, ADDRESS, _, FILE_SIZE, SIZE, _ = range(8)
of = lambda kind: [one for one in segments if one[TYPE] == kind]
code, data = next(one for one in of(LOAD) if one[FLAGS] & 1), of(LOAD)[-1]
start, size = of(DYNAMIC)[0][OFFSET], of(DYNAMIC)[0][FILE_SIZE]
dynamic = [list(one) for one in struct.iter_unpack("<qQ", image[start : start + size])]
tagged = lambda tag: [one for one in dynamic if one[0] == tag]

if b"GCC: " in image:  # The mark keeps a second pass from repeating the work.
    image = image.replace(b"GCC: ", b"RWR: ")
    if WHICH:
        EDIT
ALWAYS
for i, one in enumerate(segments):
    struct.pack_into("<IIQQQQQQ", image, table + 56 * i, *one)
for i, one in enumerate(dynamic):
    struct.pack_into("<qQ", image, start + 16 * i, *one)
open(sys.argv[2], "wb").write(image)
"""
_NEW_SEGMENT = "of(STACK)[0][:] = [LOAD, {flags}, {offset}, {address}, {address}, 8, 8, 0x1000]"


class Rewriter(Project):
    family = "rewriter"
    needs = ("cc", "python3")
    variants = (Variant("pie", 10, 9), Variant("no-pie", 10, 9))

    def setup(self, rng: Random) -> None:
        self.programs = {}
        for name in self.names(3):
            text = _PROGRAM.replace("NUMBER", str(rng.randint(1, 99))).replace("ran", f"ran {name}")
            path = self.machine / "a.out"
            command = ["cc", f"-{self.variant}", "-xc", "-", "-lm", "-o", str(path)]
            subprocess.run(command, input=text, text=True, check=True)
            self.programs[name] = path.read_bytes()
        self.which, self.edit, self.always = "True", "pass", ""

    def policy(self) -> str:
        return (
            "[corpora.programs]\npath = 'corpus'\n"
            "[gates.rewrite]\nkind = 'rewriter'\ncorpus = 'programs'\n"
            "run = 'python3 -S -I {tree}/rewrite.py {input} {output}'\n"
        )

    def sources(self) -> Files:
        tool = _REWRITER.replace("WHICH", self.which).replace("EDIT", self.edit)
        files = {f"corpus/{name}": image for name, image in self.programs.items()}
        old_failure = {"corpus/firmware": b"\0not an ELF file"}
        return {"rewrite.py": tool.replace("ALWAYS", self.always), **files, **old_failure}

    def _edit(self, case: Case, edit: str, *, runs: bool) -> str:
        """Apply the edit to one program or to all, and give the words for which."""
        name, every = case.rng.choice(sorted(self.programs)), case.rng.random() < 0.3
        self.which, self.edit = "True" if every else f"b'ran {name}' in image", edit
        before, after = self.machine / "before", self.machine / "after"
        before.write_bytes(self.programs[name])
        after.write_bytes(b"")
        after.chmod(0o755)
        tool = str(self.sources()["rewrite.py"])
        subprocess.run([sys.executable, "-SIc", tool, before, after], check=True)
        try:
            done = subprocess.run([after], cwd=self.machine, capture_output=True, timeout=30)
            ran = (done.returncode, done.stdout) == (0, f"ran {name}\n".encode())
        except OSError:
            ran = False
        if ran != runs:
            raise ValueError(f"After `{edit}`, the program {'runs' if ran else 'does not run'}.")
        return "every program" if every else name

    @defect(FAILED)
    def shares_a_page(self, case: Case) -> str:
        edit = _NEW_SEGMENT.format(
            flags=case.rng.choice([4, 5]),
            offset="data[OFFSET] + data[SIZE]",
            address="data[ADDRESS] + data[SIZE]",
        )
        which = self._edit(case, edit, runs=False)
        return f"In {which}, a segment that cannot be written shares the data's last page."

    @defect(FAILED)
    def drops_a_needed_library(self, case: Case) -> str:
        edit = case.rng.choice(
            ["dynamic.remove(tagged(NEEDED)[0]); dynamic.append([0, 0])", "dynamic[0] = dynamic[1]"]
        )
        which = self._edit(case, edit, runs=False)
        return f"In {which}, libm is no longer needed, and the version tables still name it."

    @defect(FAILED)
    def misnames_a_needed_library(self, case: Case) -> str:
        edit = f"tagged(NEEDED)[{case.rng.randint(0, 1)}][1] += {case.rng.randint(1, 3)}"
        return f"In {self._edit(case, edit, runs=False)}, DT_NEEDED points into a name."

    @defect(FAILED)
    def misplaces_a_dynamic_table(self, case: Case) -> str:
        tag = case.rng.choice(["STRTAB", "SYMTAB", "RELA", "VERNEED"])
        edit = f"tagged({tag})[0][1] += {case.rng.randint(1, 9)} << 32"
        return f"In {self._edit(case, edit, runs=False)}, DT_{tag} points outside the segments."

    @defect(FAILED)
    def drops_a_dynamic_table(self, case: Case) -> str:
        tag = case.rng.choice(["STRTAB", "SYMTAB"])
        edit = f"dynamic.remove(tagged({tag})[0]); dynamic.append([0, 0])"
        return f"In {self._edit(case, edit, runs=False)}, DT_{tag} is gone."

    @defect(FAILED)
    def ends_the_dynamic_section_early(self, case: Case) -> str:
        edit = f"dynamic[{case.rng.randint(1, 4)}] = [0, 0]"
        return f"In {self._edit(case, edit, runs=False)}, a DT_NULL hides most dynamic entries."

    @defect(FAILED)
    def takes_away_a_permission(self, case: Case) -> str:
        edit = f"{case.rng.choice(['code', 'data'])}[FLAGS] = 4"
        return f"In {self._edit(case, edit, runs=False)}, it sets {edit}."

    @defect(FAILED)
    def misaligns_a_segment(self, case: Case) -> str:
        edit = f"code[OFFSET] += {8 * case.rng.randint(1, 9)}"
        return f"In {self._edit(case, edit, runs=False)}, the code's offset and address disagree."

    @defect(FAILED)
    def drops_a_segment(self, case: Case) -> str:
        segment = case.rng.choice(["of(INTERP)[0]", "code", "data"])
        return f"In {self._edit(case, f'{segment}[TYPE] = 0', runs=False)}, {segment} is gone."

    @defect(FAILED)
    def loses_the_entry_point(self, case: Case) -> str:
        edit = f"struct.pack_into('<Q', image, 24, {case.rng.choice(['0', 'data[ADDRESS]'])})"
        return f"In {self._edit(case, edit, runs=False)}, the entry point is not in the code."

    @defect(FAILED)
    def is_not_idempotent(self, case: Case) -> str:
        self.always = f"image += bytes({case.rng.randint(1, 64)})"
        return "Each pass makes the file longer."

    @harmless()
    def adds_a_segment_on_a_new_page(self, case: Case) -> str:
        pages = case.rng.randint(16, 40)
        edit = "image += bytes(-len(image) % 0x10000 + 8); " + _NEW_SEGMENT.format(
            flags=case.rng.choice([4, 5, 6]),
            offset="len(image) - 8",
            address=f"(data[ADDRESS] & ~0xFFFF) + 0x10000 * {pages}",
        )
        return f"In {self._edit(case, edit, runs=True)}, it adds a segment on a page of its own."

    @harmless()
    def reorders_the_needed_libraries(self, case: Case) -> str:
        which = self._edit(case, "dynamic[:2] = dynamic[1::-1]", runs=True)
        return f"In {which}, it swaps the two DT_NEEDED entries."

    @harmless()
    def asks_for_eager_binding(self, case: Case) -> str:
        entry = case.rng.choice(["[24, 0]", "[30, 8]"])
        edit = f"dynamic[dynamic.index([0, 0])] = {entry}"
        return f"In {self._edit(case, edit, runs=True)}, a spare dynamic entry becomes {entry}."

    @harmless()
    def drops_the_debug_entry(self, case: Case) -> str:
        edit = "dynamic.remove(tagged(DEBUG)[0]); dynamic.append([0, 0])"
        return f"In {self._edit(case, edit, runs=True)}, it removes DT_DEBUG."

    @harmless()
    def appends_a_signature(self, case: Case) -> str:
        edit = f"image += {case.rng.randbytes(case.rng.randint(4, 24))!r}"
        return f"It appends bytes to {self._edit(case, edit, runs=True)}."

    @harmless()
    def enlarges_the_zeroed_data(self, case: Case) -> str:
        edit = f"data[SIZE] += {8 * case.rng.randint(1, 999)}"
        return f"In {self._edit(case, edit, runs=True)}, it sets {edit}."

    @harmless()
    def moves_the_section_table(self, case: Case) -> str:
        edit = "(at,) = struct.unpack_from('<Q', image, 40); headers = image[at:]; "
        edit += f"image += bytes({8 * case.rng.randint(1, 9)}); "
        edit += "struct.pack_into('<Q', image, 40, len(image)); image += headers"
        return f"In {self._edit(case, edit, runs=True)}, it moves the section table to the end."

    @harmless()
    def rewrites_a_comment(self, case: Case) -> str:
        edit = f"image = image.replace(b'RWR: ', b'R{case.rng.randint(10, 99)}: ')"
        return f"In {self._edit(case, edit, runs=True)}, it writes another mark."
