"""``init``: a first policy, made of one starter for each tool that the project uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stackqual.domain.errors import StackqualError
from stackqual.domain.policy import POLICY_FILE
from stackqual.domain.wording import listed
from stackqual.resources import resource
from stackqual.services.starters import cargo, cmake, make, python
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


def write_policy(project: Project, *, force: bool) -> Written:
    path = project.top / POLICY_FILE
    if not force and (path.is_symlink() or path.exists()):
        raise StackqualError(f"{path} exists already; --force replaces it.")
    starters = [*cmake.starters(project), *cargo.starters(project), *python.starters(project)]
    starters[:0] = make.starters(project, starters)
    if not starters:
        raise UnknownProjectError(
            f"{project.top} has no CMakeLists.txt, Makefile, Cargo.toml or pytest tests; "
            f"write {POLICY_FILE} there by hand, as above."
        )
    content = _rendered(starters).encode()
    try:
        path.unlink(missing_ok=True)  # A link is replaced, not written through.
        path.write_bytes(content)
    except OSError as error:
        raise StackqualError(f"{path} cannot be written: {error.strerror}.") from error
    return Written(path, starters, _warnings(project, starters))


def _rendered(starters: Sequence[Starter]) -> str:
    templates = Environment(
        loader=FileSystemLoader(resource("templates") / "starters"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["toml"] = toml
    # One build, since one tool's tests often run what another has built.
    built = [starter for starter in starters if starter.build]
    return templates.get_template("policy.toml").render(
        starters=starters,
        build=" && ".join(starter.build for starter in built),
        fingerprint=" && ".join(dict.fromkeys(s.compiler for s in built if s.compiler)),
        network=any(starter.network for starter in built),
        scratch=[pattern for starter in built for pattern in starter.scratch],
    )


def _warnings(project: Project, starters: Sequence[Starter]) -> list[str]:
    warnings = [warning for starter in starters for warning in starter.warnings]
    if make.makefile(project, "") and not any(s.tool == "Make" for s in starters):
        tools = listed(dict.fromkeys(starter.tool for starter in starters))
        warnings.append(
            f"The Makefile is left out, as a wrapper of {tools}. If it does more, add it."
        )
    if project.has(".gitmodules"):
        warnings.append("Submodules are not checked out, so a build that needs one will not work.")
    return list(dict.fromkeys(warnings))
