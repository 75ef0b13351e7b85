"""CMake builds, and CTest reports each test."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Starter, inside, lacking

_ENABLES = re.compile(r"\benable_testing\s*\(|\binclude\s*\(\s*CTest\s*\)", re.IGNORECASE)
_ADDS = re.compile(r"\b(?:add_test|\w+_(?:add|discover)_tests)\s*\(", re.IGNORECASE)
_FETCHES = re.compile(r"\b(?:GIT_REPOSITORY|URL\s+\"?https?:|CPMAddPackage)")
_SWITCH = re.compile(
    r"\boption\s*\(\s*((?:\w+_)?(?:BUILD|ENABLE|WITH)_(?:UNIT_?)?TEST(?:S|ING)?|[^\W_]+_TESTS)\b",
    re.IGNORECASE,
)
_NEGATIVE = re.compile(r"(?:NO|SKIP|DISABLE|WITHOUT)_", re.IGNORECASE)


def starters(project: Project) -> Iterator[Starter]:
    for folder in project.folders_with("CMakeLists.txt"):
        scripts = {
            file.relative_to(folder): re.sub(r"#.*", "", project.text(file))
            for file in project.under(folder)
            if file.name == "CMakeLists.txt" or file.suffix == ".cmake"
        }
        text = "\n".join(scripts.values())
        out = "_build" if project.under(str(PurePosixPath(folder, "build"))) else "build"
        switches = [name for name in _SWITCH.findall(text) if not _NEGATIVE.match(name)]
        # Many projects default to Release, in which a test's assert() checks nothing.
        options = [
            "-DCMAKE_BUILD_TYPE=Debug",
            *(f"-D{name}=ON" for name in dict.fromkeys(switches)),
        ]
        build = f"cmake -B {out} {' '.join(options)} && cmake --build {out} -j $(nproc)"
        # CTest finds no test above the folder that enables testing.
        enabling = [
            file.parent if file.name == "CMakeLists.txt" else PurePosixPath()
            for file, script in scripts.items()
            if _ENABLES.search(script)
        ]
        tests = min(enabling, key=lambda path: len(path.parts), default="")
        ctest = (
            f"ctest --test-dir {shlex.quote(str(PurePosixPath(out, tests)))} --output-on-failure"
        )
        has_tests = bool(enabling and _ADDS.search(text))
        warnings = lacking("cmake")
        if not has_tests:
            warnings.append(
                "CMake has no add_test() with enable_testing(), so PASS says only that it builds."
            )
        yield Starter(
            tool="CMake",
            gate="ctest" if has_tests else "cmake-build",
            folder=folder,
            run=inside(folder, f"{ctest} --output-junit {{output}}" if has_tests else ctest),
            does="no CTest test gets worse" if has_tests else "it builds",
            build=inside(folder, build),
            compiler="cc --version",
            network=bool(_FETCHES.search(text)),
            warnings=warnings,
        )
