"""What stands between a policy that was just written and the first verdict."""

from stackqual.domain.errors import NotFoundError
from stackqual.domain.pasting import command_line
from stackqual.domain.policy import POLICY_FILE
from stackqual.git.clone import Clone
from stackqual.services.starters.project import Project

Step = tuple[str, list[str]]
"""What to do, and the commands that do it from the project's top."""

_COMMIT = f'git add {POLICY_FILE} && git commit -m "Add a stackqual policy"'
_FIRST = ['git add . && git commit -m "Start"']
_WHY = "A pull is judged by its target's policy, so"


def next_steps(project: Project) -> list[Step]:
    if project.work_tree is None:
        return [(f"{_WHY} commit it with the project:", ["git init", *_FIRST]), _on_a_branch("")]
    try:
        clone = Clone(project.top)
    except NotFoundError as error:
        if not project.work_tree.has_commits():
            return [(f"{_WHY} commit it with the project:", _FIRST), _on_a_branch("")]
        return [(str(error), []), (f"{_WHY} commit it there:", [_COMMIT]), _on_a_branch("")]
    branch = clone.checked_out()
    try:
        target, base = clone.default_branch(), ""
    except NotFoundError:
        target = branch or "BRANCH"
        base = f" {command_line(['--base', target])}"
    if branch == target:
        return [(f"{_WHY} commit it here, on {target}:", [_COMMIT]), _on_a_branch(base)]
    return [
        (
            "Try it on the commits of this branch:",
            [f"stackqual check --policy {POLICY_FILE}{base}"],
        ),
        (
            f"{_WHY} get it onto {target}, by a commit there or by a pull. From then on:",
            [f"stackqual check{base}"],
        ),
    ]


def _on_a_branch(base: str) -> Step:
    commands = ["git switch -c my-change   # then edit, and commit", f"stackqual check{base}"]
    return "Qualify a change:", commands
