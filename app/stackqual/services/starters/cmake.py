"""CMake builds, and CTest or lit reports each test."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from stackqual.domain.builds import COMPILER_CACHES
from stackqual.services.starters import lit
from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Recipe, Starter, lacking
from stackqual.services.starters.switches import wanted_value

SCRIPT = re.compile(r"CMake\w+\.txt|.*\.cmake")
_ENABLES = re.compile(r"\benable_testing\s*\(|\binclude\s*\(\s*CTest\s*\)", re.IGNORECASE)
_ADDS = re.compile(r"\b(?:add_test|\w+_(?:add|discover)_tests?)\s*\(", re.IGNORECASE)
_CHECK = re.compile(r"\badd_custom_target\s*\(\s*(check|tests?)\s", re.IGNORECASE)
_FETCHES = re.compile(r"\b(?:GIT_REPOSITORY|URL\s+\"?https?:|CPMAddPackage)")
_PROJECT = re.compile(r"^\s*project\s*\(\s*\"?([\w.+-]*)", re.IGNORECASE | re.MULTILINE)
# A cached value with no description, or a forced one, sets an option of a dependency.
_OPTION = re.compile(
    r'option\s*\(\s*([\w-]+)\s|\bset\s*\(\s*([\w-]+)\s+\S+\s+CACHE\s+BOOL\s+"[^"]+"\s*\)',
    re.IGNORECASE,
)
_ASKS_FOR_PATH = re.compile(r"\bset\s*\(\s*(\w+)\s+\"\"\s+CACHE\s+(?:FILE)?PATH", re.IGNORECASE)
_USUAL_PATHS = ("CMAKE_PREFIX_PATH", "LLVM_DIR", "MLIR_DIR", "Clang_DIR", "LLVM_EXTERNAL_LIT")
_CACHED_PATH = re.compile(r"^(\w+):\w+=(/.*)$", re.MULTILINE)

Scripts = Mapping[PurePosixPath, str]


def starters(project: Project, folder: str) -> Iterator[Starter]:
    scripts = _scripts(project, folder)
    text, out = "\n".join(scripts.values()), project.build_folder(folder)
    # CTest finds no test above the folder that enables testing.
    enabling = [
        file.parent if file.name == "CMakeLists.txt" else PurePosixPath()
        for file, script in scripts.items()
        if _ENABLES.search(script)
    ]
    tests = min(enabling, key=lambda path: len(path.parts), default=PurePosixPath())
    paths = _paths(project, folder, text)
    # Many projects default to Release, in which a test's assert() checks nothing.
    # Make starts CMake to print each progress line, which takes longer than a hit in ccache.
    usual = ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_RULE_MESSAGES=OFF"]
    options = shlex.join([*usual, *_switches(text), *paths])
    steps = _steps("", out, options)
    if _stands_alone(tests, scripts):
        steps += _steps(f"-S {shlex.quote(str(tests))} ", str(out / tests), options)
    build = Recipe(
        steps,
        fingerprints=["cc --version"],
        network=bool(_FETCHES.search(text)),
        caches=COMPILER_CACHES,
        scripts=["test-targets"],
    )
    warnings = lacking("cmake", "python3")
    if paths:
        warnings.append(
            f"The build takes {shlex.join(paths)} from your own build folder. "
            "Every machine that runs the policy needs those paths."
        )

    ctest = f"ctest --test-dir {shlex.quote(str(out / tests))} --output-on-failure"
    suites = [*lit.configured(project, folder, out, build, warnings)]
    if enabling and _ADDS.search(text):
        run, does = f"{ctest} --output-junit {{output}}", "no CTest test gets worse"
        yield Starter("CMake", "ctest", folder, run, does, build, warnings=warnings)
    elif not suites and (check := _CHECK.search(text)):
        run, does = f"cmake --build {out} -t {check[1]}", f"its {check[1]} target gets no worse"
        yield Starter("CMake", "cmake-check", folder, run, does, build, warnings=warnings)
    elif not suites:
        warnings.append(
            "CMake has no add_test() with enable_testing(), so PASS says only that it builds."
        )
        yield Starter(
            "CMake", "cmake-build", folder, ctest, "it builds", build, False, warnings=warnings
        )
    yield from suites


def _steps(source: str, out: str | PurePosixPath, options: str) -> list[str]:
    out = shlex.quote(str(out))
    query, build = f"{out}/.cmake/api/v1/query", f"cmake --build {out} -j $(nproc)"
    return [
        f"mkdir -p {query} && touch {query}/codemodel-v2",
        f"cmake {source}-B {out} {options}",
        f'more=$(python3 -c "$TEST_TARGETS" {out}) && {build} -t all $more',
    ]


def _scripts(project: Project, folder: str) -> Scripts:
    return {
        file.relative_to(folder): re.sub(r"#.*", "", project.text(file))
        for file in project.written_under(folder)
        if SCRIPT.fullmatch(file.name)
    }


def _switches(text: str) -> list[str]:
    names = _PROJECT.findall(text)
    text = text.replace("${PROJECT_NAME}", names[0] if names else "")
    options = dict.fromkeys(option or cached for option, cached in _OPTION.findall(text))
    return [
        f"-D{option}={'ON' if value else 'OFF'}"
        for option in options
        if (value := wanted_value(option, "".join(names))) is not None
    ]


def _stands_alone(tests: PurePosixPath, scripts: Scripts) -> bool:
    """Whether the tests are a project of their own, which the top one does not take in."""
    added = re.compile(rf"add_subdirectory\s*\([^)]*\b{re.escape(tests.name)}\b", re.IGNORECASE)
    is_project = tests.parts and _PROJECT.search(scripts[tests / "CMakeLists.txt"])
    return bool(is_project) and not any(map(added.search, scripts.values()))


def _paths(project: Project, folder: str, text: str) -> list[str]:
    """Only the user knows where LLVM and the like are, and has told their own build."""
    wanted = {*_USUAL_PATHS, *_ASKS_FOR_PATH.findall(text)}
    caches = (project.top / folder).glob("*/CMakeCache.txt")
    with suppress(ValueError, OSError):
        latest = project.text(str(max(caches, key=lambda path: path.stat().st_mtime)))
        return [
            f"-D{name}={path}"
            for name, path in _CACHED_PATH.findall(latest)
            if name in wanted and not PurePosixPath(path).is_relative_to(project.top)
        ]
    return []
