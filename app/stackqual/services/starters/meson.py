"""Meson builds, and reports each test."""

import re
import shlex
from collections.abc import Iterator

from stackqual.domain.builds import COMPILER_CACHES
from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Recipe, Starter, lacking
from stackqual.services.starters.switches import wanted_value

_ADDS = re.compile(r"(?<![\w.])test\s*\(")
_PROJECT = re.compile(r"\bproject\s*\(\s*'([^']*)'")
_OPTION = re.compile(
    r"\boption\s*\(\s*'([\w-]+)'(?:(?!\boption\s*\().)*?\btype\s*:\s*'(\w+)'", re.DOTALL
)
_VALUES = {"boolean": ("false", "true"), "feature": ("disabled", "enabled")}


def starters(project: Project, folder: str) -> Iterator[Starter]:
    names = ("meson.build", "meson.options", "meson_options.txt")
    files = [file for file in project.under(folder) if file.name in names]
    text = re.sub(r"(?m)^\s*#.*", "", "\n".join(map(project.text, files)))
    out, has_tests = project.build_folder(folder), bool(_ADDS.search(text))
    # With a project's own default, a test's assert() may check nothing.
    options = shlex.join(["--buildtype=debug", "-Db_ndebug=false", *_switches(text)])
    build = Recipe(
        [f"meson setup {out} {options}", f"ninja -C {out} all meson-test-prereq"],
        fingerprints=["cc --version"],
        network=any((project.top / folder).glob("subprojects/*.wrap")),
        caches=COMPILER_CACHES,
        scratch=["**/meson-logs"],
    )
    warnings = lacking("meson", "ninja")
    if not has_tests:
        warnings.append("Meson has no test(), so PASS says only that it builds.")
    yield Starter(
        tool="Meson",
        gate="meson-test" if has_tests else "meson-build",
        folder=folder,
        run=f"meson test -C {out} --no-rebuild --print-errorlogs",
        does="no Meson test gets worse" if has_tests else "it builds",
        build=build,
        has_tests=has_tests,
        warnings=warnings,
    )


def _switches(text: str) -> list[str]:
    name = "".join(_PROJECT.findall(text))
    return [
        f"-D{option}={_VALUES[kind][value]}"
        for option, kind in dict(_OPTION.findall(text)).items()
        if kind in _VALUES and (value := wanted_value(option, name)) is not None
    ]
