"""A kernel whose results are compared with a reference, in each file format."""

from random import Random

from benchmarks.verdicts.cases import FAILED, Case, Project, Variant, defect, harmless
from benchmarks.verdicts.forge import Files

_KERNEL = """\
import sys

word, seed = open(sys.argv[1]).read().split()
shape, order = (4, 6), "C"
arrays = {name: [FORMULA for i in range(24)] for name in NAMES}
EDITS
with open(sys.argv[2], "wb") as out:
    WRITE
"""
_REAL = "(int(seed) + len(name) + i) / 7"
_ARRAY = "numpy.array(values, 'DTYPE').reshape(-1, shape[1]).copy(order)"
_SAVE = f"import numpy\n    for values in arrays.values(): numpy.save(out, {_ARRAY})"
_PACK = "struct.pack(f'<{len(values)}f', *values)"
_WRITERS = {
    "raw": f"import struct\n    for values in arrays.values(): out.write({_PACK})",
    "text": "out.write(', '.join(map(repr, arrays['c'])).encode())",
    # Fortran's E format drops the letter before an exponent of three digits.
    "fortran": """for value in arrays['c']:
        digits, _, power = f'{value:.8e}'.replace('.', '').partition('e')
        sign, digits = '-' * (value < 0), digits.lstrip('-')
        out.write(f' {sign}0.{digits}{int(power) + 1:+04}\\n'.encode() if power else b' NaN\\n')""",
    "npz": "import numpy\n    "
    f"numpy.savez(out, **{{name: {_ARRAY} for name, values in arrays.items()}})",
    "safetensors": f"""import json, struct
    header, body = {{}}, b''
    for name, values in arrays.items():
        offsets = [len(body), len(body := body + {_PACK})]
        rows = [len(values) // shape[1], shape[1]]
        header[name] = dict(dtype='F32', shape=rows, data_offsets=offsets)
    text = json.dumps(header).encode()
    text += b' ' * (-len(text) % 8)
    out.write(struct.pack('<Q', len(text)) + text + body)""",
}
_KEYS = {
    "raw": "dtype = 'float32'",
    "npy-as-raw": "dtype = 'float32'",
    "text": "format = 'text'",
    "fortran": "format = 'text'",
    "npz": "format = 'npz'",
    "safetensors": "format = 'safetensors'",
}


class Numerical(Project):
    """Of four items, one is a little wrong on the target."""

    family = "numerical"
    needs = ("python3",)
    variants = (
        Variant("raw", 4, 4),
        Variant("text", 3, 3),
        Variant("fortran", 3, 3),
        Variant("npy", 2, 2, 0, "shaped numpy"),
        Variant("npy-as-raw", 1, 0),
        Variant("complex", 2, 2, 0, "shaped numpy"),
        Variant("bool", 1, 2, 0, "shaped numpy"),
        Variant("arrays", 2, 2, 0, "shaped numpy several"),
        Variant("npz", 2, 2, 0, "shaped numpy several named"),
        Variant("safetensors", 4, 4, 0, "shaped several named"),
        Variant("wider-reference", 2, 2, 0, "shaped numpy"),
    )

    def setup(self, rng: Random) -> None:
        self.items = {name: rng.randint(1, 99) for name in self.names(4)}
        self.wrong, *self.right = self.items
        self.arrays = ["a", "bb", "c"] if "several" in self.traits else ["c"]
        self.spot = f"arrays['c'][{rng.randrange(24)}]"
        change = "^= True" if self.variant == "bool" else "*= 1.01"
        self.edits = [f"if word == {self.wrong!r}: {self.spot} {change}"]

    def policy(self) -> str:
        tolerance = "tolerance = { rel = 1e-5 }\n" * (self.variant != "bool")
        python = "python3 -I" if self.traits & {"numpy", "npy-as-raw"} else "python3 -I -S"
        return (
            "[corpora.inputs]\npath = 'corpus'\n"
            "[gates.numbers]\nkind = 'numerical'\ncorpus = 'inputs'\n"
            f"run = '{python} {{tree}}/kernel.py {{input}} {{output}}'\n"
            f"reference = '{python} {{base}}/reference.py {{input}} {{output}}'\n"
            "env = { OPENBLAS_NUM_THREADS = '1' }\n"
            f"{_KEYS.get(self.variant, 'format = ' + repr('npy'))}\n{tolerance}"
        )

    def sources(self) -> Files:
        formula = {
            "fortran": f"{_REAL} * 1e-120",
            "complex": f"complex({_REAL}, i + 1)",
            "bool": "(int(seed) + i) % 3 == 0",
        }.get(self.variant, _REAL)
        text = _KERNEL.replace("FORMULA", formula).replace("NAMES", repr(self.arrays))
        text = text.replace("WRITE", _WRITERS.get(self.variant, _SAVE))
        dtype = {"complex": "complex64", "bool": "bool"}.get(self.variant, "float32")
        wide = "float64" if self.variant == "wider-reference" else dtype
        return {
            "kernel.py": text.replace("EDITS", "\n".join(self.edits)).replace("DTYPE", dtype),
            "reference.py": text.replace("EDITS", "").replace("DTYPE", wide),
            **{f"corpus/{name}.txt": f"{name} {seed}\n" for name, seed in self.items.items()},
        }

    def _edit(self, case: Case, statement: str) -> str:
        """In the statement, `ELEMENT` and `ARRAY` stand for ones that the seed picks."""
        array, item = f"arrays[{case.rng.choice(self.arrays)!r}]", case.rng.choice(self.right)
        statement = statement.replace("ELEMENT", f"ARRAY[{case.rng.randrange(24)}]")
        self.edits.append(f"if word == {item!r}: {statement.replace('ARRAY', array)}")
        return f"The kernel gains `{self.edits[-1]}`."

    @defect(FAILED, unless="bool npy-as-raw")
    def spoils_an_element(self, case: Case) -> str:
        return self._edit(case, f"ELEMENT *= {case.rng.choice([1.0001, 1.01, -1, 2])}")

    @defect(FAILED, unless="bool npy-as-raw")
    def gives_a_nan(self, case: Case) -> str:
        return self._edit(case, "ELEMENT *= float('nan')")

    @defect(FAILED, unless="bool npy-as-raw")
    def swaps_two_elements(self, case: Case) -> str:
        at = case.rng.randrange(23)
        return self._edit(case, f"ARRAY.insert({at}, ARRAY.pop({at + 1}))")

    @defect(FAILED, unless="npy-as-raw")
    def loses_the_last_row(self, case: Case) -> str:
        return self._edit(case, "del ARRAY[-6:]")

    @defect(FAILED, unless="bool npy-as-raw")
    def worsens_the_old_error(self, case: Case) -> str:
        self.edits[0] = self.edits[0].replace("1.01", str(case.rng.choice([1.5, 3, 100])))
        return f"The old error of {self.wrong} grows: `{self.edits[0]}`."

    @defect(FAILED, only="shaped")
    def changes_the_shape(self, case: Case) -> str:
        return self._edit(case, f"shape = {case.rng.choice([(6, 4), (3, 8), (2, 12)])}")

    @defect(FAILED, "baseline_broken", "no_evidence", "incomplete", only="npy-as-raw")
    def changes_the_shape_behind_raw(self, case: Case) -> str:
        case.must_name = "npy"
        return self._edit(case, f"shape = {case.rng.choice([(6, 4), (3, 8)])}")

    @defect(FAILED, only="complex")
    def conjugates(self, case: Case) -> str:
        return self._edit(case, "ARRAY[:] = [value.conjugate() for value in ARRAY]")

    @defect(FAILED, only="bool")
    def flips_a_truth_value(self, case: Case) -> str:
        return self._edit(case, "ELEMENT ^= True")

    @defect(FAILED, only="arrays npz safetensors")
    def spoils_a_later_array(self, case: Case) -> str:
        name = case.rng.choice(self.arrays[1:])
        return self._edit(case, f"arrays[{name!r}][{case.rng.randrange(24)}] += 1")

    @defect(FAILED, only="several")
    def drops_an_array(self, case: Case) -> str:
        return self._edit(case, "del ARRAY")

    @defect(FAILED, only="named")
    def swaps_the_names_of_arrays(self, case: Case) -> str:
        return self._edit(case, "arrays = dict(zip(['bb', 'a', 'c'], arrays.values()))")

    @harmless(unless="bool")
    def rounds_differently(self, case: Case) -> str:
        error = case.rng.choice([3e-7, -1e-6, 4e-6])
        return self._edit(case, f"ARRAY[:] = [value * (1 + {error}) for value in ARRAY]")

    @harmless()
    def refactors(self, case: Case) -> str:
        return self._edit(case, "ARRAY[:] = list(ARRAY)")

    @harmless()
    def fixes_the_old_error(self, case: Case) -> str:
        self.edits = [f"# {self.fresh(case.rng)}"]
        return f"It fixes {self.wrong}."

    @harmless(unless="bool")
    def lessens_the_old_error(self, case: Case) -> str:
        self.edits[0] = self.edits[0].replace("1.01", f"1.00{case.rng.randint(1, 9)}")
        return f"The old error of {self.wrong} shrinks: `{self.edits[0]}`."

    @harmless(only="numpy")
    def stores_by_columns(self, case: Case) -> str:
        return self._edit(case, "order = 'F'")

    @harmless(only="npz safetensors")
    def writes_the_arrays_in_another_order(self, case: Case) -> str:
        return self._edit(case, "arrays = dict(reversed(arrays.items()))")
