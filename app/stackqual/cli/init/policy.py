"""Writes a project's first policy, and lists the steps from there to a first verdict.

The policy is made of one starter for each tool that the project uses.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from stackqual.cli.init import native, packages
from stackqual.cli.init.project import Project, Starter, to_toml
from stackqual.core.builds import Build
from stackqual.core.errors import NotFoundError, StackqualError
from stackqual.core.policy import POLICY_FILE
from stackqual.core.text import command_line, listed
from stackqual.git.clone import Clone
from stackqual.resources import resource

EXAMPLE = """\
[builds.default]
run = "./build.sh"

[gates.tests]
kind = "command"
run = "./test.sh"
"""


NextStep = tuple[str, list[str]]
"""An instruction, and the commands that carry it out from the project's top folder."""

_COMMIT_POLICY = f'git add {POLICY_FILE} && git commit -m "Add a stackqual policy"'
_FIRST_COMMIT = ['git add . && git commit -m "Start"']
_WHY = "A pull is judged by the policy on its target branch, so"


class UnknownProjectError(StackqualError):
    """No tool was recognised, so the policy must be written by hand, starting from ``EXAMPLE``."""


@dataclass(frozen=True)
class WrittenPolicy:
    path: Path
    starters: Sequence[Starter]
    warnings: Sequence[str]


def write_policy(project: Project, *, force: bool, tool: str | None = None) -> WrittenPolicy:
    path = project.top / POLICY_FILE
    if not force and (path.is_symlink() or path.exists()):
        raise StackqualError(f"{path} exists already; --force replaces it.")
    if not (starters := _starters(project, tool)):
        raise UnknownProjectError(
            f"{project.top} has no CMakeLists.txt, meson.build, configure.ac, Makefile, "
            f"Cargo.toml, lit.cfg or pytest tests; write {POLICY_FILE} there by hand, as above."
        )
    content = _render(starters).encode()
    try:
        path.unlink(missing_ok=True)  # Replace a symbolic link instead of writing through it.
        path.write_bytes(content)
    except OSError as error:
        raise StackqualError(f"{path} cannot be written: {error.strerror}.") from error
    return WrittenPolicy(path, starters, _warnings(project, starters))


def _starters(project: Project, tool: str | None) -> list[Starter]:
    """A starter for each tool that the project uses, without those that would repeat another."""
    pytests = packages.pytest_starters(project)
    driven = {(starter.template_values["drives"], starter.folder) for starter in pytests}
    compiled = [
        starter
        for starter in (
            *native.build_system_starters(project, tool),
            *packages.cargo_starters(project),
        )
        if (starter.tool, starter.folder) not in driven or _has_rust_tests(project, starter)
    ]
    suites = [*native.lit_starters(project)]
    if any(starter.name == "lit" for starter in compiled):
        suites = [replace(starter, label="lit-sources") for starter in suites]
    made = [*native.make_starters(project, [*compiled, *pytests, *suites])]
    # Prefer Make to a build that has no tests: a CMakeLists.txt without tests is often there only
    # for projects that embed this one.
    compiled = [s for s in compiled if s.has_tests or all(s.folder != m.folder for m in made)]
    return [*made, *compiled, *pytests, *suites]


def _has_rust_tests(project: Project, starter: Starter) -> bool:
    sources = (file for file in project.under(starter.folder) if file.suffix == ".rs")
    return starter.tool == "Cargo" and any("#[test]" in project.text(file) for file in sources)


@cache
def _template() -> Template:
    templates = Environment(
        loader=FileSystemLoader(resource("templates") / "starters"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["toml"] = to_toml
    return templates.get_template("policy.toml")


def _render(starters: Sequence[Starter]) -> str:
    # All tools share one build, because one tool's tests often run what another has built.
    built = [(starter, starter.build) for starter in starters if starter.build]
    parts = [part for _, part in built]
    step_lists = dict.fromkeys(tuple(starter.from_top(part.steps)) for starter, part in built)
    scratch = _unique(part.scratch for part in parts)
    return _template().render(
        starters=starters,
        build=" &&\n".join(step for steps in step_lists for step in steps),
        fingerprint=" && ".join(_unique(part.fingerprints for part in parts)),
        network=any(part.network for part in parts),
        caches=_unique(part.caches for part in parts),
        scratch=scratch and [*Build.model_fields["scratch"].default, *scratch],
        scripts=_unique(part.scripts for part in parts),
        own=_unique(part.own_packages for part in parts),
    )


def _unique(lists: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _warnings(project: Project, starters: Sequence[Starter]) -> list[str]:
    warnings = [warning for starter in starters for warning in starter.warnings]
    if native.makefile(project, "") and not any(s.tool == "Make" for s in starters):
        tools = listed(dict.fromkeys(starter.tool for starter in starters))
        warnings.append(
            f"The Makefile is left out in favour of {tools}. "
            f"If it runs other checks, add them to {POLICY_FILE}."
        )
    return list(dict.fromkeys(warnings))


def next_steps(project: Project) -> list[NextStep]:
    """What the user must do to get from the new policy to a first verdict."""
    if project.work_tree is None:
        return [
            (f"{_WHY} commit it with the project:", ["git init", *_FIRST_COMMIT]),
            _qualify_a_change(""),
        ]
    try:
        clone = Clone(project.top)
    except NotFoundError as error:
        if not project.work_tree.has_commits():
            return [(f"{_WHY} commit it with the project:", _FIRST_COMMIT), _qualify_a_change("")]
        return [
            (str(error), []),
            (f"{_WHY} commit it there:", [_COMMIT_POLICY]),
            _qualify_a_change(""),
        ]
    branch = clone.checked_out()
    try:
        target, base = clone.default_branch(), ""
    except NotFoundError:
        target = branch or "BRANCH"
        base = f" {command_line(['--base', target])}"
    if branch == target:
        return [(f"{_WHY} commit it here, on {target}:", [_COMMIT_POLICY]), _qualify_a_change(base)]
    return [
        (
            "Try it on the commits of this branch:",
            [f"stackqual check --policy {POLICY_FILE}{base}"],
        ),
        (
            f"{_WHY} commit or merge it into {target}. After that, run:",
            [f"stackqual check{base}"],
        ),
    ]


def _qualify_a_change(base: str) -> NextStep:
    commands = ["git switch -c my-change   # then edit, and commit", f"stackqual check{base}"]
    return "Qualify a change:", commands
