"""Checks stackqual's AMDGPU figures against llvm-readobj and llc. It exits 1 on any mismatch.

Each PATH is a folder of code objects, or a library that bundles some. Every kernel's figures must
equal what `llvm-readobj --notes` prints. A library has no assembly, so its occupancy is compared
with what llc prints for a kernel that is made to use the same resources.

Then llc compiles random kernels for each of its processors and modes. Their object, their assembly
and their assembly without comments must give the same figures, with the occupancy that llc prints.

Run it as `python -m benchmarks.amdgpu_figures PATH...`.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import cpu_of, print_table
from stackqual.gates.formats.amdgpu import assembly_figures, object_figures

FIELDS = {
    "vgprs": "vgpr_count",
    "agprs": "agpr_count",
    "sgprs": "sgpr_count",
    "vgpr_spills": "vgpr_spill_count",
    "sgpr_spills": "sgpr_spill_count",
    "scratch": "private_segment_fixed_size",
    "lds": "group_segment_fixed_size",
}
WITH_AGPRS = re.compile(r"gfx9(08|0a|4|5|-4)")


class Kernel(NamedTuple):
    """The resources that a generated kernel is made to use."""

    vgprs: int
    agprs: int
    sgprs: int
    lds: int
    group: int
    required: bool
    """Whether every workgroup has exactly that size."""
    attributes: str = ""

    def source(self, name: str) -> str:
        counts = {"v": self.vgprs, "a": self.agprs, "s": self.sgprs}
        clobbers = ",".join(f"~{{{kind}{n - 1}}}" for kind, n in counts.items() if n > 0)
        sizes = f"{self.group if self.required else 1},{self.group}"
        required = f"!reqd_work_group_size !{{i32 {self.group}, i32 1, i32 1}}" * self.required
        store = f"store volatile i8 0, ptr addrspace(3) @{name}_lds" * bool(self.lds)
        return f"""
            @{name}_lds = internal addrspace(3) global [{self.lds or 1} x i8] poison, align 1
            define amdgpu_kernel void @{name}()
                "amdgpu-flat-work-group-size"="{sizes}" {self.attributes} {required} {{
              {store}
              call void asm sideeffect "", "{clobbers}"()
              ret void
            }}"""


def run(*command: str | Path, stdin: str = "") -> bytes:
    done = subprocess.run(command, input=stdin.encode(), capture_output=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr.decode(errors='replace')[-500:]}")
    return done.stdout


def llc(llvm: Path, kernels: Sequence[Kernel], *flags: str) -> bytes:
    source = "".join(kernel.source(f"k{n}") for n, kernel in enumerate(kernels))
    return run(llvm / "llc", "-mtriple=amdgcn-amd-amdhsa", *flags, stdin=source)


def printed(assembly: bytes, comment: str) -> list[int]:
    return [int(n) for n in re.findall(rf"^; {comment}: (\d+)$", assembly.decode(), re.MULTILINE)]


def read_notes(llvm: Path, path: Path) -> tuple[str, dict[str, dict[str, str]]]:
    """The target and each kernel's fields, from the text that llvm-readobj prints."""
    text = run(llvm / "llvm-readobj", "--notes", path).decode()
    kernels = {}
    for entry in re.split(r"\n  - (?=\.)", text)[1:]:
        fields = dict(re.findall(r"^(?:    )?\.(\w+): *(.*)", entry, re.MULTILINE))
        kernels[fields["symbol"].strip("'").removesuffix(".kd")] = fields
    target = re.search(r"^amdhsa.target: .*--([^'\n]+)", text, re.MULTILINE)
    return target[1] if target else "", kernels


def library_mismatches(llvm: Path, paths: Sequence[Path], counts: Counter) -> Iterator[str]:
    claims = defaultdict(lambda: defaultdict(list))
    for path in paths:
        content = path.read_bytes()
        seconds, ours = cpu_of(lambda: object_figures(content))  # noqa: B023
        target, theirs = read_notes(llvm, path)
        counts.update({"objects": 1, "kernels": len(theirs), "CPU ms to read": seconds * 1000})
        if ours.keys() != theirs.keys():
            yield f"{path.name}: the kernels differ"
            continue
        for name, fields in theirs.items():
            expected = {m: int(fields[field]) for m, field in FIELDS.items() if field in fields}
            occupancy = ours[name].pop("occupancy", None)
            counts["figures compared with llvm-readobj"] += len(expected)
            if ours[name] != expected:
                yield f"{path.name} {name}: {ours[name]}, but llvm-readobj prints {expected}"
            kernel = Kernel(
                *(expected.get(metric, 0) for metric in ("vgprs", "agprs", "sgprs", "lds")),
                int(fields["max_flat_workgroup_size"]),
                "reqd_workgroup_size" in fields,
            )
            claims[target, fields["wavefront_size"]][kernel].append((path.name, name, occupancy))
    for (target, lanes), by_kernel in claims.items():
        if not target:
            yield "An object before version 4 names no target, so llc cannot check its occupancy."
            continue
        processor, *features = target.split(":")
        features = [f"+wavefrontsize{lanes}", *(word[-1] + word[:-1] for word in features)]
        flags = (f"-mcpu={processor}", f"-mattr={','.join(features)}")
        # The metadata's counts include special SGPRs, and from gfx90a on the AGPRs.
        probe = llc(llvm, [Kernel(4, 4 * bool(WITH_AGPRS.match(target)), 40, 0, 64, False)], *flags)
        special = printed(probe, "(?:Total)?NumSgprs")[0] - 40
        unified = printed(probe, "TotalNumVgprs") == [8]
        # Code can name only 102 SGPRs, and any count above 100 allows the same number of waves.
        alike = [
            k._replace(vgprs=k.vgprs - k.agprs * unified, sgprs=min(k.sgprs - special, 102))
            for k in by_kernel
        ]
        answers = printed(llc(llvm, alike, *flags), "Occupancy")
        counts["distinct uses of resources"] += len(alike)
        for kernels, expected in zip(by_kernel.values(), answers, strict=True):
            counts["occupancies compared with llc"] += len(kernels)
            for file, name, occupancy in kernels:
                if occupancy != expected:
                    yield f"{file} {name}: occupancy {occupancy}, but llc prints {expected}"


def random_kernel(chance: random.Random, processor: str) -> Kernel:
    def up_to(most: int) -> int:
        return round(most ** chance.random()) if chance.random() < 0.5 else chance.randint(1, most)

    kib = {"gfx6": 32, "gfx95": 160, "gfx125": 320}
    lds = next((size for prefix, size in kib.items() if processor.startswith(prefix)), 64) << 10
    return Kernel(
        vgprs=up_to(chance.choice([24, 64, 1024 if processor.startswith("gfx125") else 256])),
        agprs=up_to(256) if WITH_AGPRS.match(processor) and chance.random() < 0.3 else 0,
        sgprs=up_to(88 if processor in ("gfx802", "gfx805") else 102),
        lds=chance.choice([0, up_to(lds // 8), up_to(lds)]),
        group=chance.choice([64, 128, 256, 1024, up_to(1024), up_to(1024)]),
        required=chance.random() < 0.5,
        attributes=f'"amdgpu-waves-per-eu"="1,{chance.randint(1, 8)}"' * (chance.random() < 0.2),
    )


def modes(processor: str) -> list[str]:
    if not re.match(r"gfx1(?!25)", processor):
        return [""]
    return [f"+wavefrontsize{lanes},{sign}cumode" for lanes in (32, 64) for sign in "+-"]


def compiler_mismatches(llvm: Path, kernels: Sequence[Kernel], *flags: str) -> Iterator[str]:
    assembly = llc(llvm, kernels, *flags)
    expected = assembly_figures(assembly)
    readings = {
        "object": object_figures(llc(llvm, kernels, *flags, "-filetype=obj")),
        "text without comments": assembly_figures(llc(llvm, kernels, *flags, "-asm-verbose=0")),
    }
    for n, (kernel, waves) in enumerate(zip(kernels, printed(assembly, "Occupancy"), strict=True)):
        figures, where = expected[f"k{n}"], f"{' '.join(flags)} {kernel}"
        del figures["code_size"]
        if figures["occupancy"] != waves:
            yield f"{where}: the assembly gives {figures}, but llc prints occupancy {waves}"
        elif wrong := {k: r.get(f"k{n}") for k, r in readings.items() if r.get(f"k{n}") != figures}:
            yield f"{where}: the assembly gives {figures}, but {wrong}"


def code_objects(llvm: Path, path: Path, scratch: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_file())
    # The bundles are written beside the file that is named.
    link = Path(tempfile.mkdtemp(dir=scratch), path.name)
    link.symlink_to(path.resolve())
    run(llvm / "llvm-objdump", "--offloading", link)
    return sorted(link.parent.glob("*-amdhsa--*"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="*", metavar="PATH")
    parser.add_argument(
        "--random", type=int, default=100, metavar="N", help="kernels for each processor and mode"
    )
    parser.add_argument("--llvm", type=Path, default="/usr/lib/llvm-22/bin", help="%(default)s")
    options = parser.parse_args()
    llvm, counts, mismatches = options.llvm, Counter(), []
    with tempfile.TemporaryDirectory() as scratch:
        for path in options.paths:
            if not (objects := code_objects(llvm, path, Path(scratch))):
                parser.error(f"{path} holds no code objects")
            mismatches += library_mismatches(llvm, objects, counts)
    command = [llvm / "llc", "-mtriple=amdgcn", "-mcpu=help"]
    listing = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    for processor in re.findall(r"(gfx\S+) +- Select", listing) if options.random else ():
        counts["processors"] += 1
        for mode in modes(processor):
            chance = random.Random(processor + mode)
            kernels = [random_kernel(chance, processor) for _ in range(options.random)]
            counts["random kernels"] += len(kernels)
            flags = (f"-mcpu={processor}", f"-mattr={mode}", "-amdhsa-code-object-version=6")
            mismatches += compiler_mismatches(llvm, kernels, *flags)
    counts["mismatches"] = len(mismatches)
    print_table([(name, f"{count:,.0f}") for name, count in counts.items()])
    if mismatches:
        sys.exit("\n".join(mismatches))


if __name__ == "__main__":
    main()
