"""A workspace that keeps a run's files, and for each command a script that runs it again."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stackqual.domain.fields import Limits
from stackqual.domain.jobs import GateRecipe
from stackqual.gates import links
from stackqual.gates.bench import Bench
from stackqual.gates.mounts import Mounts
from stackqual.gates.runs import Ending, Launch, Runner
from stackqual_workers.caches.cache_folder import cache_of
from stackqual_workers.kept_trees import KeptTree, KeptTrees, copy_plain
from stackqual_workers.machine import Machine
from stackqual_workers.sandbox.layout import ROOT, SCRATCH, TREE
from stackqual_workers.workspace import Workspace

_LOG_PATH = re.compile(r"""log_path=(["']).*?\1""")
_HEAD = """\
#!/bin/sh
# Runs the command again, on the files that it was given, and leaves what it writes in again/.
# Any arguments go in front of it, as in: ./{name} gdb --args
# It runs the pull's code as you, with no sandbox.
set -e
here=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd -P)
rm -rf "$here/again"
cp -Rp "$here/given/{number}" "$here/again"
mkdir -p "$here/again/tmp" {links}
"""


class KeepingWorkspace(Workspace):
    def __init__(
        self, machine: Machine, keep: Path, trees: KeptTrees, sides: Mapping[str, str]
    ) -> None:
        super().__init__(machine)
        self._keep, self._trees, self._sides = keep, trees, sides
        self._reviewing = False

    @contextmanager
    def bench(
        self,
        limits: Limits,
        trees: Mapping[str, Path],
        recipe: GateRecipe | None = None,
        *,
        tree_at: str = TREE,
    ) -> Iterator[Bench]:
        with super().bench(limits, trees, recipe, tree_at=tree_at) as bench:
            if recipe is None:  # A fingerprint, or a build that is made again.
                yield bench
                return
            keep = self._keep / "review" if self._reviewing else self._keep
            if not self._reviewing:
                used = {"tree": recipe.tree, "base": recipe.base, "rival": recipe.rival}
                kept = {
                    str(trees[role]): self._trees.keep(
                        self._name(recipe, role, side.key), trees[role]
                    )
                    for role, side in used.items()
                    if side and role in trees
                }
                for path, tree in list(kept.items()):
                    if cache := cache_of(Path(path), self.machine.settings):
                        kept[str(cache)] = self._trees.keep(f"{tree.name}-cache", cache)
                link, scripts = self._trees.new_link(), list[str]()
                for one in filter(None, [bench, bench.rival]):
                    own = one is bench
                    one.runner = _Recorder(one.runner, one, keep, kept, link, scripts, own)
            self._reviewing = True
            # Files that wait for a review are moved away right after the watch.
            self.watch = lambda seen: _keep_files(seen, keep)
            try:
                yield bench
            except Exception:
                _keep_files(bench, keep)
                raise

    def _name(self, recipe: GateRecipe, role: str, key: str) -> str:
        """A gate with artifacts sees less of the baseline as ``{tree}`` than as ``{base}``."""
        is_base = role == "base" or recipe.role == "reference"
        return "base" if is_base else self._sides.get(key, "overlay")


@dataclass
class _Recorder:
    """Stands in front of the runner, since later steps write over what earlier ones were given."""

    runner: Runner
    bench: Bench
    keep: Path
    trees: Mapping[str, KeptTree]
    scratch: Path
    _scripts: list[str]
    own: bool
    """Whether it records the job's own side, and not its rival."""

    def run(self, launch: Launch, mounts: Mounts) -> Ending:
        number = len(self._scripts) + 1
        name = "run.sh" if number == 1 else f"run-{number}.sh"
        if "rival" in self.bench.trees:  # The two sides take turns at one command, many times.
            name = "run.sh" if self.own else f"run-{self.trees[self.bench.trees['tree']].name}.sh"
        if name not in self._scripts:
            self._scripts.append(name)
            logs = [log.name for log in self.bench.folder.glob("*.log")]
            _copy(self.bench.folder, self.keep / "given" / str(number), logs)
            text = self._script(name, number, launch)
            (self.keep / name).write_bytes(os.fsencode(text))
            (self.keep / name).chmod(0o755)
        return self.runner.run(launch, mounts)

    def _script(self, name: str, number: int, launch: Launch) -> str:
        quote, env = shlex.quote, launch.env
        lines = [f'ln -sfn "$here/again" {quote(str(self.scratch))}']
        for path, target in self.bench.links.items():
            lines.append(
                f'ln -sfn -- {quote(self._moved(target))} "$here"/again/input/{quote(path)}'
            )
        for tree in self.trees.values():
            if tree.stamp:
                held = f'[ "$(cat {quote(str(tree.stamp))})" = {quote(tree.stamp.read_text())} ]'
                gone = f"The {tree.name} tree was too large to copy, and is gone. Run repro again."
                lines.append(f"{held} || {{ echo {quote(gone)} >&2; exit 125; }}")
            else:
                lines.append(f'ln -sfn "$here/../trees/{tree.name}" {quote(str(tree.path))}')
        # By hand, a sanitizer's report belongs on the terminal.
        settings = [f"{k}={_LOG_PATH.sub('log_path=stderr', v)}" for k, v in env.items()]
        words = [quote(self._moved(setting)) for setting in settings]
        command = shlex.join(map(self._moved, launch.argv))
        start = ['env -i ${1+"TERM=$TERM"}', *words, f'"$@" {command}\n']
        if self.bench.sandbox:
            start = [*self._mounting(launch.cwd), *start]
        else:
            lines.append(f"cd {quote(self._moved(launch.cwd))}")
        lines.append("exec " + " \\\n  ".join(start))
        head = _HEAD.format(name=name, number=number, links=quote(str(self.scratch.parent)))
        return head + "\n".join(lines)

    def _mounting(self, cwd: str) -> list[str]:
        """The whole machine, with the kept files at the paths that they had in the sandbox."""
        machine = sorted(f"/{name}" for name in os.listdir("/") if f"/{name}" != ROOT)
        kept = {path: tree.path for path, tree in self.trees.items()}
        kept[str(self.bench.folder)] = self.scratch
        mounts = {self.bench.mounts.inside(path): copy for path, copy in kept.items()}
        mounts[f"{SCRATCH}/tmp"] = self.scratch / "tmp"
        return [
            shlex.join([shutil.which("bwrap") or "bwrap", "--chdir", cwd]),
            shlex.join(word for path in machine for word in ("--dev-bind-try", path, path)),
            *(shlex.join(["--bind", str(copy), seen]) for seen, copy in mounts.items()),
        ]

    def _moved(self, text: str) -> str:
        moves = {str(self.bench.folder): self.scratch}
        moves |= {old: tree.path for old, tree in self.trees.items()}
        moves[str(self.bench.folder.parent / "tmp")] = self.scratch / "tmp"
        for old, new in moves.items():
            text = text.replace(old, str(new))
        return text


def _keep_files(bench: Bench, keep: Path) -> None:
    """A command's files must not pass for the scripts that a person will run."""
    for one in filter(None, [bench.rival, bench]):
        ours = [path.name for path in one.folder.glob("run*.sh")]
        _copy(one.folder, keep, [*ours, "given", "again", "review"])


def _copy(folder: Path, to: Path, leave_out: Sequence[str] = ()) -> None:
    """Without pipes, which a copy would wait on, or links, which a later copy would follow."""
    links.sweep(folder)

    def unwanted(parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        return [
            path.name
            for path in paths
            if path.is_symlink()
            or not (path.is_dir() or path.is_file())
            or (path.parent == folder and path.name in leave_out)
        ]

    shutil.copytree(folder, to, ignore=unwanted, copy_function=copy_plain, dirs_exist_ok=True)
