"""Starters for projects that use CMake, Meson, autotools, Make or lit.

CMake, Meson and autotools would all build the same sources, so each folder uses only one of them.
"""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from glob import glob
from pathlib import Path, PurePosixPath

from stackqual.cli.init.packages import Package
from stackqual.cli.init.project import BuildSteps, Project, Starter, missing_program_warnings
from stackqual.core.builds import COMPILER_CACHES
from stackqual.core.errors import StackqualError

_CMAKE_FILE = re.compile(r"CMake\w+\.txt|.*\.cmake")
_CMAKE_ENABLES_TESTS = re.compile(
    r"\benable_testing\s*\(|\binclude\s*\(\s*CTest\s*\)", re.IGNORECASE
)
_CMAKE_ADDS_TEST = re.compile(r"\b(?:add_test|\w+_(?:add|discover)_tests?)\s*\(", re.IGNORECASE)
_CMAKE_CHECK_TARGET = re.compile(r"\badd_custom_target\s*\(\s*(check|tests?)\s", re.IGNORECASE)
_CMAKE_FETCHES = re.compile(r"\b(?:GIT_REPOSITORY|URL\s+\"?https?:|CPMAddPackage)")
_CMAKE_PROJECT = re.compile(r"^\s*project\s*\(\s*\"?([\w.+-]*)", re.IGNORECASE | re.MULTILINE)
# This skips a cached value that is forced or has no description, which sets a dependency's option.
_CMAKE_OPTION = re.compile(
    r'option\s*\(\s*([\w-]+)\s|\bset\s*\(\s*([\w-]+)\s+\S+\s+CACHE\s+BOOL\s+"[^"]+"\s*\)',
    re.IGNORECASE,
)
_ASKS_FOR_PATH = re.compile(r"\bset\s*\(\s*(\w+)\s+\"\"\s+CACHE\s+(?:FILE)?PATH", re.IGNORECASE)
_USUAL_PATHS = ("CMAKE_PREFIX_PATH", "LLVM_DIR", "MLIR_DIR", "Clang_DIR", "LLVM_EXTERNAL_LIT")
_CACHED_PATH = re.compile(r"^(\w+):\w+=(/.*)$", re.MULTILINE)

_MESON_ADDS_TEST = re.compile(r"(?<![\w.])test\s*\(")
_MESON_PROJECT = re.compile(r"\bproject\s*\(\s*'([^']*)'")
_MESON_OPTION = re.compile(
    r"\boption\s*\(\s*'([\w-]+)'(?:(?!\boption\s*\().)*?\btype\s*:\s*'(\w+)'", re.DOTALL
)
_MESON_VALUES = {"boolean": ("false", "true"), "feature": ("disabled", "enabled")}

_AUTOCONF_FILES = ("configure.ac", "configure.in")
_BOOTSTRAPS = ("autogen.sh", "bootstrap", "bootstrap.sh", "buildconf", "buildconf.sh")
_AUTOMAKE_HAS_TESTS = re.compile(r"^\s*(?:TESTS\s*\+?=|check-local\s*:)", re.MULTILINE)
_AUTOTOOLS_OPTION = re.compile(r"\bAC_ARG_(ENABLE|WITH)\(\s*\[?([\w-]+)")
# This builds check_PROGRAMS without running them. An empty TESTS= would not work, because
# check_PROGRAMS is often $(TESTS).
_AUTOMAKE_BUILD_TESTS = "make -j $(nproc) check AM_MAKEFLAGS='-o check-TESTS -o check-local'"

_LIT_CONFIGS = ("lit.cfg", "lit.cfg.py")
_LIT_CONFIG_TEMPLATES = ("lit.site.cfg.in", "lit.site.cfg.py.in", "lit.cfg.in", "lit.cfg.py.in")
_LIT_PASSES_IF = "no lit test gets worse"

_TESTS = r"(?:unit_?)?test(?:s|ing|_?suite)?"
_ENABLING_OPTION = re.compile(rf"(?:\w+_)?(?:build|enable|with|include|compile)_?{_TESTS}")
_DISABLING_OPTION = re.compile(rf"(?:\w+_)?(?:no|skip|disable|without)_(?:build_)?{_TESTS}")
_BARE_TESTS_OPTION = re.compile(rf"(?:(\w+?)_)??{_TESTS}")

_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_MAKE_RULE = re.compile(r"^([^\s#:=][^#:=\n]*)::?(?![:=])([^#;\n]*)", re.MULTILINE)
_MAKE_INCLUDE = re.compile(r"^-?include +([^#\n]+)", re.MULTILINE)
_COMPILED_SUFFIXES = {".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".f", ".f90", ".s"}
_C_SUFFIXES = {".c", ".cc", ".cpp", ".cxx"}


_CMakeScripts = Mapping[PurePosixPath, str]


@dataclass(frozen=True)
class _BuildSystem:
    name: str
    program: str
    markers: Sequence[str]
    file_pattern: str
    """A regex that matches the names of the build system's files."""
    starters: Callable[[Project, str], Iterator[Starter]]


def build_system_starters(project: Project, preferred: str | None) -> Iterator[Starter]:
    """Starters for the best of CMake, Meson and autotools in each folder, or for ``preferred``."""
    folders = project.folders_with(*(name for system in _SYSTEMS for name in system.markers))
    if preferred and not any(s.name == preferred for f in folders for s in _systems_in(project, f)):
        raise StackqualError(f"{project.top} has no build for {preferred}; leave out --tool.")
    for folder in folders:
        offers = [
            (system, [*system.starters(project, folder)]) for system in _systems_in(project, folder)
        ]
        best, (first, *rest) = max(
            offers, key=lambda offer: (offer[0].name == preferred, *_score(project, *offer))
        )
        left_out = [
            f"The {other[0].tool} build is left out. To use it in place of {first.tool}: "
            f"stackqual init --force --tool {system.name}"
            for system, other in offers
            if system is not best
        ]
        yield replace(first, warnings=[*first.warnings, *left_out])
        yield from rest


def make_starters(project: Project, others: Sequence[Starter]) -> Iterator[Starter]:
    """Starters for the Makefiles that do work which the other starters do not cover."""
    for folder in project.folders_with(*_MAKEFILES):
        path = makefile(project, folder)
        assert path is not None
        names = _make_targets(project, path)
        tests = _test_goals(names) or _goals_below(project, folder)
        built = [
            other.folder
            for other in others
            if other.build and other.build.compiles and (other.has_tests or not tests)
        ]
        compiles = any(
            file.suffix.lower() in _COMPILED_SUFFIXES and not any(map(file.is_relative_to, built))
            for file in project.under(folder)
        )
        # A Makefile with nothing to compile is a list of chores, and its first target may publish a
        # release.
        if others and not compiles:
            continue
        goal = next((f" {name}" for name in ("all", "build") if name in names), "")
        warnings = missing_program_warnings("make")
        if not tests:
            warnings.append(
                "The Makefile has no test or check target, so a PASS means only that it builds."
            )
        yield Starter(
            tool="Make",
            gate="make-test" if tests else "make-build",
            folder=folder,
            run=f"{_outdate_test_goals(names)}make -k {tests}" if tests else f"make{goal}",
            passes_if=f"no test of make {tests} gets worse" if tests else "it builds",
            build=BuildSteps(
                [*_configure_step(project, folder), f"make -B{goal}{_without_tests(names)}"],
                fingerprints=["cc --version"]
                if compiles and not missing_program_warnings("cc")
                else [],
                caches=COMPILER_CACHES if compiles else (),
            ),
            has_tests=bool(tests),
            warnings=warnings,
        )


def lit_starters(project: Project) -> Iterator[Starter]:
    """A starter for the lit suites that run from the sources, without being configured."""
    built = _lit_suites(project, "", _LIT_CONFIG_TEMPLATES)
    suites = [
        suite
        for suite in _lit_suites(project, "", _LIT_CONFIGS)
        if not any(map(suite.is_relative_to, built))
    ]
    if not suites:
        return
    run, warnings = _lit_command(suites)
    if not (package := Package(project, "")).is_installable:
        yield Starter("lit", "lit", "", run, _LIT_PASSES_IF, warnings=warnings)
        return
    # lit hides PYTHONPATH from its tests, so they need a virtual environment to import the pull's
    # code.
    run, warnings = f"{package.activation} && {run}", [*warnings, *package.python.warnings]
    values = {"own": package.own_names}
    yield Starter(
        "lit",
        "lit",
        "",
        run,
        _LIT_PASSES_IF,
        package.build,
        template_values=values,
        warnings=warnings,
    )


def makefile(project: Project, folder: str) -> PurePosixPath | None:
    return next(filter(project.has, (PurePosixPath(folder, name) for name in _MAKEFILES)), None)


def _systems_in(project: Project, folder: str) -> list[_BuildSystem]:
    names = {file.name for file in project.under(folder) if str(file.parent) == (folder or ".")}
    return [system for system in _SYSTEMS if names.intersection(system.markers)]


def _score(project: Project, system: _BuildSystem, offer: list[Starter]) -> tuple[bool, bool, int]:
    """Rank a build system by whether it has tests, is installed, and lists many test files.

    A project's second build system often lags behind the first, and lists only some of the tests.
    """
    files = project.under(offer[0].folder)
    text = "\n".join(project.text(f) for f in files if re.fullmatch(system.file_pattern, f.name))
    tests = {
        file.stem
        for file in files
        if file.suffix in _C_SUFFIXES and re.search(r"test|^t/", str(file), re.IGNORECASE)
    }
    listed = tests if "GLOB" in text else tests.intersection(re.findall(r"[\w-]+", text))
    return offer[0].has_tests, bool(shutil.which(system.program)), len(listed)


def _cmake_starters(project: Project, folder: str) -> Iterator[Starter]:
    scripts = _cmake_scripts(project, folder)
    text, out = "\n".join(scripts.values()), project.build_folder(folder)
    # CTest finds no test above the folder that enables testing.
    enabling = [
        file.parent if file.name == "CMakeLists.txt" else PurePosixPath()
        for file, script in scripts.items()
        if _CMAKE_ENABLES_TESTS.search(script)
    ]
    tests = min(enabling, key=lambda path: len(path.parts), default=PurePosixPath())
    paths = _cmake_path_options(project, folder, text)
    # Use Debug, because many projects default to Release, where a test's assert() checks nothing.
    # Turn off progress lines: Make starts CMake for each, which takes longer than a ccache hit.
    usual = ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_RULE_MESSAGES=OFF"]
    options = shlex.join([*usual, *_cmake_test_options(text), *paths])
    steps = _cmake_steps("", out, options)
    if _is_separate_project(tests, scripts):
        steps += _cmake_steps(f"-S {shlex.quote(str(tests))} ", str(out / tests), options)
    build = BuildSteps(
        steps,
        fingerprints=["cc --version"],
        network=bool(_CMAKE_FETCHES.search(text)),
        caches=COMPILER_CACHES,
        scripts=["test-targets"],
    )
    warnings = missing_program_warnings("cmake", "python3")
    if paths:
        warnings.append(
            f"The build takes {shlex.join(paths)} from your own build folder. "
            "Every machine that runs the policy needs those paths."
        )

    ctest = f"ctest --test-dir {shlex.quote(str(out / tests))} --output-on-failure"
    suites = [*_configured_lit_starters(project, folder, out, build, warnings)]
    if enabling and _CMAKE_ADDS_TEST.search(text):
        run, passes_if = f"{ctest} --output-junit {{output}}", "no CTest test gets worse"
        yield Starter("CMake", "ctest", folder, run, passes_if, build, warnings=warnings)
    elif not suites and (check := _CMAKE_CHECK_TARGET.search(text)):
        run, passes_if = (
            f"cmake --build {out} -t {check[1]}",
            f"its {check[1]} target gets no worse",
        )
        yield Starter("CMake", "cmake-check", folder, run, passes_if, build, warnings=warnings)
    elif not suites:
        warnings.append(
            "CMake has no add_test() with enable_testing(), so a PASS means only that it builds."
        )
        yield Starter(
            "CMake", "cmake-build", folder, ctest, "it builds", build, False, warnings=warnings
        )
    yield from suites


def _cmake_steps(source: str, out: str | PurePosixPath, options: str) -> list[str]:
    out = shlex.quote(str(out))
    query, build = f"{out}/.cmake/api/v1/query", f"cmake --build {out} -j $(nproc)"
    return [
        f"mkdir -p {query} && touch {query}/codemodel-v2",
        f"cmake {source}-B {out} {options}",
        f'more=$(python3 -c "$TEST_TARGETS" {out}) && {build} -t all $more',
    ]


def _cmake_scripts(project: Project, folder: str) -> _CMakeScripts:
    return {
        file.relative_to(folder): re.sub(r"#.*", "", project.text(file))
        for file in project.own_files_under(folder)
        if _CMAKE_FILE.fullmatch(file.name)
    }


def _cmake_test_options(text: str) -> list[str]:
    names = _CMAKE_PROJECT.findall(text)
    text = text.replace("${PROJECT_NAME}", names[0] if names else "")
    options = dict.fromkeys(option or cached for option, cached in _CMAKE_OPTION.findall(text))
    return [
        f"-D{option}={'ON' if value else 'OFF'}"
        for option in options
        if (value := _value_that_enables_tests(option, "".join(names))) is not None
    ]


def _is_separate_project(tests: PurePosixPath, scripts: _CMakeScripts) -> bool:
    """Whether the tests are a separate CMake project that the top project does not include."""
    added = re.compile(rf"add_subdirectory\s*\([^)]*\b{re.escape(tests.name)}\b", re.IGNORECASE)
    is_project = tests.parts and _CMAKE_PROJECT.search(scripts[tests / "CMakeLists.txt"])
    return bool(is_project) and not any(map(added.search, scripts.values()))


def _cmake_path_options(project: Project, folder: str, text: str) -> list[str]:
    """Options that locate dependencies such as LLVM, copied from the user's latest CMake build."""
    path_names = {*_USUAL_PATHS, *_ASKS_FOR_PATH.findall(text)}
    caches = (project.top / folder).glob("*/CMakeCache.txt")
    with suppress(ValueError, OSError):
        latest = project.text(str(max(caches, key=lambda path: path.stat().st_mtime)))
        return [
            f"-D{name}={path}"
            for name, path in _CACHED_PATH.findall(latest)
            if name in path_names and not PurePosixPath(path).is_relative_to(project.top)
        ]
    return []


def _meson_starters(project: Project, folder: str) -> Iterator[Starter]:
    names = ("meson.build", "meson.options", "meson_options.txt")
    files = [file for file in project.under(folder) if file.name in names]
    text = re.sub(r"(?m)^\s*#.*", "", "\n".join(map(project.text, files)))
    out, has_tests = project.build_folder(folder), bool(_MESON_ADDS_TEST.search(text))
    # With the project's own build type, a test's assert() may check nothing.
    options = shlex.join(["--buildtype=debug", "-Db_ndebug=false", *_meson_test_options(text)])
    build = BuildSteps(
        [f"meson setup {out} {options}", f"ninja -C {out} all meson-test-prereq"],
        fingerprints=["cc --version"],
        network=any((project.top / folder).glob("subprojects/*.wrap")),
        caches=COMPILER_CACHES,
        scratch=["**/meson-logs"],
    )
    warnings = missing_program_warnings("meson", "ninja")
    if not has_tests:
        warnings.append("Meson has no test(), so a PASS means only that it builds.")
    yield Starter(
        tool="Meson",
        gate="meson-test" if has_tests else "meson-build",
        folder=folder,
        run=f"meson test -C {out} --no-rebuild --print-errorlogs",
        passes_if="no Meson test gets worse" if has_tests else "it builds",
        build=build,
        has_tests=has_tests,
        warnings=warnings,
    )


def _meson_test_options(text: str) -> list[str]:
    name = "".join(_MESON_PROJECT.findall(text))
    return [
        f"-D{option}={_MESON_VALUES[kind][value]}"
        for option, kind in dict(_MESON_OPTION.findall(text)).items()
        if kind in _MESON_VALUES and (value := _value_that_enables_tests(option, name)) is not None
    ]


def _autotools_starters(project: Project, folder: str) -> Iterator[Starter]:
    files = project.under(folder)
    automake = "\n".join(project.text(file) for file in files if file.suffix == ".am")
    autoconf = "\n".join(project.text(file) for file in files if file.name in _AUTOCONF_FILES)
    switches = [
        f" --{verb.lower()}-{option.replace('_', '-')}"
        for verb, option in dict.fromkeys(_AUTOTOOLS_OPTION.findall(autoconf))
        if _value_that_enables_tests(option)
    ]
    if automake:
        goals = "check" if _AUTOMAKE_HAS_TESTS.search(automake) else ""
    else:
        goals = _test_goals(_make_targets(project, PurePosixPath(folder, "Makefile.in")))
    steps = [_bootstrap(project, folder), f"./configure{''.join(switches)}", "make -j $(nproc)"]
    warnings = missing_program_warnings("autoreconf", "make")
    if not goals:
        warnings.append("make check runs no tests, so a PASS means only that it builds.")
    yield Starter(
        tool="autotools",
        gate="make-check" if goals else "make-build",
        folder=folder,
        run=f"make -k {goals or 'all'}",
        passes_if=f"no test of make {goals} gets worse" if goals else "it builds",
        build=BuildSteps(
            [*steps, *[_AUTOMAKE_BUILD_TESTS] * bool(automake and goals)],
            fingerprints=["cc --version", "autoconf --version"],
            caches=COMPILER_CACHES,
        ),
        has_tests=bool(goals),
        warnings=warnings,
    )


def _bootstrap(project: Project, folder: str) -> str:
    """The command that generates ``configure``.

    A committed ``configure`` is generated again too, because a pull may change only its sources.
    """
    for name in _BOOTSTRAPS:
        if project.has(PurePosixPath(folder, name)):
            return f"NOCONFIGURE=1 {_script_command(project, folder, name)}"
    return "autoreconf -fi"


def _configured_lit_starters(
    project: Project, folder: str, out: PurePosixPath, build: BuildSteps, warnings: Sequence[str]
) -> Iterator[Starter]:
    """A starter for the lit suites that CMake configures."""
    if suites := _lit_suites(project, folder, _LIT_CONFIG_TEMPLATES):
        run, lit_warnings = _lit_command(out / suite for suite in suites)
        yield Starter(
            "CMake", "lit", folder, run, _LIT_PASSES_IF, build, warnings=[*warnings, *lit_warnings]
        )


def _lit_suites(project: Project, folder: str, names: Sequence[str]) -> list[PurePosixPath]:
    """The outermost folders that contain one of these files.

    lit finds nested suites by itself, and a suite under ``Inputs`` is test data.
    """
    found = {
        file.parent.relative_to(folder)
        for file in project.under(folder)
        if file.name in names and "Inputs" not in file.parts
    }
    return sorted(suite for suite in found if found.isdisjoint(suite.parents))


def _lit_command(suites: Iterable[PurePosixPath]) -> tuple[str, list[str]]:
    arguments = f"-v -o {{output}} {shlex.join(map(str, suites))}"
    if name := next(filter(shutil.which, ("lit", "llvm-lit")), None):
        return f"{name} {arguments}", []
    # Debian keeps lit and FileCheck off PATH.
    if found := glob("/usr/lib/llvm-[0-9]*/bin/lit"):
        newest = max(found, key=lambda path: int(re.findall(r"\d+", path)[0]))
        return f'PATH="$PATH:{Path(newest).parent}" {newest} {arguments}', []
    return f"lit {arguments}", ["lit is not on PATH; install it, for example with: pip install lit"]


def _value_that_enables_tests(option: str, project: str = "") -> bool | None:
    """The value of a build option that turns the project's ordinary tests on.

    It is None for any other option, such as FUZZ_TESTS or INSTALL_TESTS.
    """
    name = option.lower().replace("-", "_")
    if _DISABLING_OPTION.fullmatch(name):
        return False
    if _ENABLING_OPTION.fullmatch(name):
        return True
    bare = _BARE_TESTS_OPTION.fullmatch(name)
    return True if bare and _letters(bare[1] or "") in _letters(project) else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _make_targets(project: Project, path: PurePosixPath) -> dict[str, set[str]]:
    """Map each of a Makefile's targets to its prerequisites.

    This reads the text, because even ``make --dry-run`` runs commands.
    """
    text = project.text(path) if project.has(path) else ""
    included = [path.parent / name for line in _MAKE_INCLUDE.findall(text) for name in line.split()]
    text = "\n".join([text, *map(project.text, filter(project.has, included))])
    found: dict[str, set[str]] = {}
    for names, prerequisites in _MAKE_RULE.findall(text.replace("\\\n", " ")):
        for name in names.split():
            found.setdefault(name, set()).update(prerequisites.split())
    return found


def _test_goals(names: Collection[str]) -> str:
    return " ".join([name for name in ("test", "check") if name in names] or {"tests"} & {*names})


def _outdate_test_goals(names: Collection[str]) -> str:
    """A command prefix that stops a folder named ``test`` from making that target look up to date.

    ``make -B`` would do that too, but it would also regenerate the committed expected outputs from
    the code under test.
    """
    goals = _test_goals(names)
    return f"touch -c -t 200001010000 {goals} && " if goals else ""


def _goals_below(project: Project, folder: str) -> str:
    """The test goals of a Makefile in the tests folder, which the top Makefile may never call."""
    for name in ("test", "tests", "t"):
        path = makefile(project, str(PurePosixPath(folder, name)))
        if path and (goals := _test_goals(_make_targets(project, path))):
            return f"-C {name} {goals}"
    return ""


def _configure_step(project: Project, folder: str) -> list[str]:
    """The step that runs a hand-written ``configure``, if there is one."""
    return [_script_command(project, folder, "configure")] * project.has(
        PurePosixPath(folder, "configure")
    )


def _script_command(project: Project, folder: str, name: str) -> str:
    """The command that runs a committed shell script."""
    return f"./{name}" if os.access(project.top / folder / name, os.X_OK) else f"sh {name}"


def _without_tests(rules: Mapping[str, set[str]]) -> str:
    """Options that stop ``all`` from running the tests, so that no test can fail the build."""
    needed = rules.get("all", set())
    return "".join(f" -o {goal}" for goal in _test_goals(rules).split() if goal in needed)


_SYSTEMS = (
    _BuildSystem("cmake", "cmake", ["CMakeLists.txt"], _CMAKE_FILE.pattern, _cmake_starters),
    _BuildSystem("meson", "meson", ["meson.build"], r"meson\.build", _meson_starters),
    _BuildSystem("autotools", "autoreconf", _AUTOCONF_FILES, r".*\.am", _autotools_starters),
)
