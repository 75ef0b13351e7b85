"""``init``: a first policy, made of one starter for each tool that the project uses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stackqual.domain.builds import Build
from stackqual.domain.errors import StackqualError
from stackqual.domain.policy import POLICY_FILE
from stackqual.domain.wording import listed
from stackqual.resources import resource
from stackqual.services.starters import cargo, lit, make, native, python
from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Starter, toml

EXAMPLE = """\
[builds.default]
run = "./build.sh"

[gates.tests]
kind = "command"
run = "./test.sh"
"""


class UnknownProjectError(StackqualError):
    """Its policy must be written by hand, from ``EXAMPLE``."""


@dataclass(frozen=True)
class Written:
    path: Path
    starters: Sequence[Starter]
    warnings: Sequence[str]


def write_policy(project: Project, *, force: bool, tool: str | None = None) -> Written:
    path = project.top / POLICY_FILE
    if not force and (path.is_symlink() or path.exists()):
        raise StackqualError(f"{path} exists already; --force replaces it.")
    if not (starters := _starters(project, tool)):
        raise UnknownProjectError(
            f"{project.top} has no CMakeLists.txt, meson.build, configure.ac, Makefile, "
            f"Cargo.toml, lit.cfg or pytest tests; write {POLICY_FILE} there by hand, as above."
        )
    content = _rendered(starters).encode()
    try:
        path.unlink(missing_ok=True)  # A link is replaced, not written through.
        path.write_bytes(content)
    except OSError as error:
        raise StackqualError(f"{path} cannot be written: {error.strerror}.") from error
    return Written(path, starters, _warnings(project, starters))


def _starters(project: Project, tool: str | None) -> list[Starter]:
    pytests = python.starters(project)
    driven = {(starter.more["drives"], starter.folder) for starter in pytests}
    compiled = [
        starter
        for starter in (*native.starters(project, tool), *cargo.starters(project))
        if (starter.tool, starter.folder) not in driven or _has_rust_tests(project, starter)
    ]
    suites = [*lit.starters(project)]
    if any(starter.name == "lit" for starter in compiled):
        suites = [replace(starter, label="lit-sources") for starter in suites]
    made = [*make.starters(project, [*compiled, *pytests, *suites])]
    # A CMakeLists.txt with no tests is often there only for those who embed the project.
    compiled = [s for s in compiled if s.has_tests or all(s.folder != m.folder for m in made)]
    return [*made, *compiled, *pytests, *suites]


def _has_rust_tests(project: Project, starter: Starter) -> bool:
    sources = (file for file in project.under(starter.folder) if file.suffix == ".rs")
    return starter.tool == "Cargo" and any("#[test]" in project.text(file) for file in sources)


def _rendered(starters: Sequence[Starter]) -> str:
    templates = Environment(
        loader=FileSystemLoader(resource("templates") / "starters"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["toml"] = toml
    # One build, since one tool's tests often run what another has built.
    built = [(starter, starter.build) for starter in starters if starter.build]
    recipes = [recipe for _, recipe in built]
    shares = dict.fromkeys(tuple(starter.inside(recipe.steps)) for starter, recipe in built)
    scratch = _merged(recipe.scratch for recipe in recipes)
    return templates.get_template("policy.toml").render(
        starters=starters,
        build=" &&\n".join(step for steps in shares for step in steps),
        fingerprint=" && ".join(_merged(recipe.fingerprints for recipe in recipes)),
        network=any(recipe.network for recipe in recipes),
        caches=_merged(recipe.caches for recipe in recipes),
        scratch=scratch and [*Build.model_fields["scratch"].default, *scratch],
        scripts=_merged(recipe.scripts for recipe in recipes),
        own=_merged(recipe.own_packages for recipe in recipes),
    )


def _merged(lists: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _warnings(project: Project, starters: Sequence[Starter]) -> list[str]:
    warnings = [warning for starter in starters for warning in starter.warnings]
    if make.makefile(project, "") and not any(s.tool == "Make" for s in starters):
        tools = listed(dict.fromkeys(starter.tool for starter in starters))
        warnings.append(f"The Makefile is left out in favour of {tools}. If it does more, add it.")
    return list(dict.fromkeys(warnings))
