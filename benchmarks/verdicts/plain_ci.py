"""What ordinary CI would say: the build and each gate's command on the head, by exit status."""

import itertools
import shlex
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.verdicts.answers import Answer
from benchmarks.verdicts.forge import Forge


class PlainCI:
    name = "plain CI"
    options = ("--plain-ci",)

    def session(
        self, forge: Forge, env: dict[str, str], served: bool
    ) -> AbstractContextManager[Callable[[int | str], Answer]]:
        return nullcontext(partial(self._run, forge, env))

    def _run(self, forge: Forge, env: dict[str, str], subject: int | str) -> Answer:
        base, head = "main", str(subject)
        if isinstance(subject, int):
            base, head = forge.pulls[subject]["baseRefName"], forge.head(subject)
        tree, scratch = forge.path.with_name("checkout"), forge.path.with_name("scratch")
        for folder in (tree, scratch):
            shutil.rmtree(folder, ignore_errors=True)
        scratch.mkdir()
        forge.git("worktree", "add", "-q", "--force", "--detach", str(tree), head)
        changed = forge.git("diff", "--name-only", "--diff-filter=d", f"{base}...{head}")
        policy = tomllib.loads((tree / "stackqual.toml").read_text())
        for table, command in _commands(policy, tree, changed.splitlines()):
            command = command.replace("{output}", shlex.quote(str(scratch / "output")))
            given = env | {"TMPDIR": str(scratch)} | table.get("env", {})
            done = subprocess.run(["sh", "-c", command], cwd=tree, env=given, capture_output=True)
            if done.returncode not in (0, table.get("refused", {}).get("exit")):
                return Answer("fail", None, text=f"Exit {done.returncode}: {command}")
        return Answer("pass", None)

    def close(self) -> None:
        """It keeps no process."""


def _commands(
    policy: dict[str, Any], tree: Path, changed: list[str]
) -> Iterator[tuple[dict[str, Any], str]]:
    for table in [*policy.get("builds", {}).values(), *policy["gates"].values()]:
        patterns = table.get("paths", ["**/*"])
        paths = [p for p in changed if any(tree / p in tree.glob(one) for one in patterns)]
        if "run" not in table or ("paths" in table and not paths):
            continue
        axes = {"tree": [tree], "base": [tree], **table.get("matrix", {})}
        if "corpus" in table:
            folder = tree / policy["corpora"][table["corpus"]]["path"]
            axes["input"] = sorted(path for path in folder.rglob("*") if path.is_file())
        for values in itertools.product(*axes.values()):
            command = table["run"].replace("{changed}", shlex.join(paths))
            for axis, value in zip(axes, values, strict=True):
                command = command.replace(f"{{{axis}}}", shlex.quote(str(value)))
            yield table, command
        if table.get("kind") == "generated":
            yield table, "git diff --exit-code"
