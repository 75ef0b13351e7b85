"""Runs tasks in this process for ``repro``, ``bisect`` and ``diff``, with no broker or lease.

On request it also saves a run's files and built trees, with a script for each command that runs the
command again.
"""

import os
import re
import secrets
import shlex
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from stackqual.core.jobs import GateRecipe, Task
from stackqual.core.observations import Observation
from stackqual.core.policy_fields import Limits
from stackqual.gates import files
from stackqual.gates.runs import Ending, Launch, Mounts, Runner
from stackqual.gates.task import TaskContext
from stackqual.github.context import ServiceContext
from stackqual.qualifications.experiment import RunRequest
from stackqual.queue.leases import trees_in_use
from stackqual.stacks.probe_candidates import find_candidates, stored_candidates
from stackqual_workers import folders
from stackqual_workers.artifacts import repoint
from stackqual_workers.caches.cache_folder import cache_of
from stackqual_workers.executors.dispatch import execute
from stackqual_workers.job_loop import process_folder
from stackqual_workers.machine import Machine
from stackqual_workers.sandbox.bubblewrap import ROOT, SCRATCH, TREE, confinement
from stackqual_workers.workspace import Todo, Workspace

COPY_LIMIT = 4 << 30
"""The size of the largest built tree that is copied, in bytes."""
_LOG_PATH = re.compile(r"""log_path=(["']).*?\1""")
_SCRIPT_HEADER = """\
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


class ReproRunner:
    """Runs one job at a time, in the same work trees and sandbox as a worker."""

    def __init__(self, context: ServiceContext, scratch: Path, forks: Sequence[str]) -> None:
        self._trees: set[str] = set()
        self._copies: _TreeCopies | None = None
        self._machine = Machine(
            context.settings,
            confinement(context.settings, forks),
            scratch,
            context.blobs,
            context.mirror,
            lambda: trees_in_use(context) | self._trees,
            partial(find_candidates, partial(stored_candidates, context), context.blobs),
        )

    def carry_out(self, request: RunRequest, save_to: Path | None = None) -> Observation:
        """Runs one task. With ``save_to``, saves its files there, and its trees beside them."""
        todo = [(request.task, request.attempt)]
        return self._run(request, todo, self._workspace(request, save_to))[0][-1]

    def carry_out_all(self, requests: Sequence[RunRequest]) -> list[tuple[Task, int, Observation]]:
        """Runs the tasks of one recipe as one job, which locks and checks its trees only once."""
        todo = [(request.task, request.attempt) for request in requests]
        return self._run(requests[0], todo, Workspace(self._machine))

    def _run(
        self, request: RunRequest, todo: Sequence[Todo], workspace: Workspace
    ) -> list[tuple[Task, int, Observation]]:
        # A bisection returns to some trees to confirm its result, so keep their builds.
        self._trees.update(request.trees)
        results: list[tuple[Task, int, Observation]] = []
        with workspace, ThreadPoolExecutor(1) as pool:
            try:
                # The tasks run on a thread, so that the main thread can kill them at Ctrl-C.
                pool.submit(
                    execute,
                    request.recipe,
                    todo,
                    workspace,
                    lambda task, attempt, run: results.append((task, attempt, run)),
                ).result()
            finally:
                workspace.cancel()
        return results

    def _workspace(self, request: RunRequest, save_to: Path | None) -> Workspace:
        if save_to is None:
            return Workspace(self._machine)
        self._copies = self._copies or _TreeCopies(
            save_to.parent / "trees", self._machine.settings.home
        )
        return _ReproWorkspace(self._machine, save_to, self._copies, request.sides)


@contextmanager
def repro_runner(context: ServiceContext, forks: Sequence[str] = ()) -> Iterator[ReproRunner]:
    """Gives a runner with its own scratch folder. ``forks`` names the pulls that need a sandbox."""
    with process_folder(context) as scratch:
        yield ReproRunner(context, scratch, forks)


@dataclass(frozen=True)
class _TreeCopy:
    name: str
    path: Path
    """The path that the saved scripts use in place of the work tree."""
    stamp: Path | None = None
    """For a tree that was too large to copy, the file that changes when its work tree is reused."""


class _TreeCopies:
    """Copies of built trees, which keep working after the work trees have been reused.

    A build writes its own path into RUNPATHs and scripts, and only a path of the same length can
    replace it. So each copy is reached through a link of that length in the home folder. A tree
    that was built in the sandbox contains only the sandbox's path, and its copy is mounted there.
    """

    def __init__(self, folder: Path, home: Path) -> None:
        self.folder, self._links = folder, home / "kept"
        self._copies: dict[str, _TreeCopy] = {}
        self._links.mkdir(exist_ok=True)
        for link in self._links.iterdir():
            if not link.exists():
                link.unlink(missing_ok=True)

    def new_link(self, length: int = 0) -> Path:
        """Returns an unused path for a link, padded to ``length`` if possible.

        The link's name needs no quoting in a shell.
        """
        room = max(12, length - len(os.fsencode(self._links)) - 1)
        return self._links / secrets.token_hex(6).ljust(room, "_")

    def copy_of(self, name: str, tree: Path) -> _TreeCopy:
        """Copies a tree once. Call this while the tree is locked, before any command changes it."""
        if name not in self._copies or self._copies[name].stamp:
            self.folder.mkdir(exist_ok=True)
            self._copies[name] = self._copy(name, tree)
        return self._copies[name]

    def _copy(self, name: str, tree: Path) -> _TreeCopy:
        entries = folders.snapshot(tree)
        size = sum(entry[1] for entry in entries.values() if stat.S_ISREG(entry[0]))
        room = min(COPY_LIMIT, shutil.disk_usage(self.folder).free // 2)
        if size > room and (stamp := tree.parent / "contents.json").exists():
            return _TreeCopy(name, tree, stamp)
        copy, link = self.folder / name, self.new_link(len(os.fsencode(tree)))
        copy.mkdir()
        link.symlink_to(copy)
        for path, (mode, *_) in entries.items():
            source, target = tree / path, copy / path
            if stat.S_ISDIR(mode):
                target.mkdir()
            elif stat.S_ISLNK(mode):
                target.symlink_to(os.readlink(source).replace(str(tree), str(link)))
            elif stat.S_ISREG(mode):
                shutil.copyfile(source, target)
                repoint(target, os.fsencode(tree), os.fsencode(link))
                _copy_status(source, target)  # With new times, make would build it all again.
        return _TreeCopy(name, link)


class _ReproWorkspace(Workspace):
    """A workspace that saves a gate task's files, and records a script for each command."""

    def __init__(
        self, machine: Machine, save_to: Path, trees: _TreeCopies, sides: Mapping[str, str]
    ) -> None:
        super().__init__(machine)
        self._save_to, self._trees, self._sides = save_to, trees, sides
        self._reviewing = False

    @contextmanager
    def task_context(
        self,
        limits: Limits,
        trees: Mapping[str, Path],
        recipe: GateRecipe | None = None,
        *,
        tree_at: str = TREE,
    ) -> Iterator[TaskContext]:
        with super().task_context(limits, trees, recipe, tree_at=tree_at) as context:
            if recipe is None:  # This is a fingerprint command or a repeated build.
                yield context
                return
            save_to = self._save_to / "review" if self._reviewing else self._save_to
            if not self._reviewing:
                used = {"tree": recipe.tree, "base": recipe.base, "rival": recipe.rival}
                copies = {
                    str(trees[role]): self._trees.copy_of(
                        self._name(recipe, role, side.key), trees[role]
                    )
                    for role, side in used.items()
                    if side and role in trees
                }
                for path, tree in list(copies.items()):
                    if cache := cache_of(Path(path), self.machine.settings):
                        copies[str(cache)] = self._trees.copy_of(f"{tree.name}-cache", cache)
                link, scripts = self._trees.new_link(), list[str]()
                for side_context in filter(None, [context, context.rival]):
                    own = side_context is context
                    side_context.runner = _Recorder(
                        side_context.runner, side_context, save_to, copies, link, scripts, own
                    )
            self._reviewing = True
            # Save the files in this hook, because those that wait for a review are moved away right
            # after it.
            self.on_task_done = lambda done: _save_files(done, save_to)
            try:
                yield context
            except Exception:
                _save_files(context, save_to)
                raise

    def _name(self, recipe: GateRecipe, role: str, key: str) -> str:
        """Returns the folder name for the copy of a tree.

        The baseline gets one name as ``{base}`` and another as ``{tree}``, because a gate with
        artifacts sees only the artifacts in ``{tree}``.
        """
        is_base = role == "base" or recipe.role == "reference"
        return "base" if is_base else self._sides.get(key, "overlay")


@dataclass
class _Recorder:
    """Wraps a runner, and saves each command's script and input files before the command runs.

    The files are saved first because later commands may overwrite them.
    """

    runner: Runner
    context: TaskContext
    save_to: Path
    trees: Mapping[str, _TreeCopy]
    scratch: Path
    _scripts: list[str]
    is_own_side: bool
    """Whether this records the job's own side, and not the side that it is compared with."""

    def run(self, launch: Launch, mounts: Mounts) -> Ending:
        number = len(self._scripts) + 1
        name = "run.sh" if number == 1 else f"run-{number}.sh"
        # The two sides alternate on one command many times, so each side gets one script.
        if "rival" in self.context.trees:
            tree = self.context.trees["tree"]
            name = "run.sh" if self.is_own_side else f"run-{self.trees[tree].name}.sh"
        if name not in self._scripts:
            self._scripts.append(name)
            logs = [log.name for log in self.context.folder.glob("*.log")]
            _copy(self.context.folder, self.save_to / "given" / str(number), logs)
            text = self._script(name, number, launch)
            (self.save_to / name).write_bytes(os.fsencode(text))
            (self.save_to / name).chmod(0o755)
        return self.runner.run(launch, mounts)

    def _script(self, name: str, number: int, launch: Launch) -> str:
        quote, env = shlex.quote, launch.env
        lines = [f'ln -sfn "$here/again" {quote(str(self.scratch))}']
        for path, target in self.context.links.items():
            saved = self._with_saved_paths(target)
            lines.append(f'ln -sfn -- {quote(saved)} "$here"/again/input/{quote(path)}')
        for tree in self.trees.values():
            if tree.stamp:
                test = f'[ "$(cat {quote(str(tree.stamp))})" = {quote(tree.stamp.read_text())} ]'
                error = f"The {tree.name} tree was too large to copy, and is gone. Run repro again."
                lines.append(f"{test} || {{ echo {quote(error)} >&2; exit 125; }}")
            else:
                lines.append(f'ln -sfn "$here/../trees/{tree.name}" {quote(str(tree.path))}')
        # When a person runs the script, a sanitizer should report to the terminal.
        settings = [f"{k}={_LOG_PATH.sub('log_path=stderr', v)}" for k, v in env.items()]
        words = [quote(self._with_saved_paths(setting)) for setting in settings]
        command = shlex.join(map(self._with_saved_paths, launch.argv))
        start = ['env -i ${1+"TERM=$TERM"}', *words, f'"$@" {command}\n']
        if self.context.sandbox:
            start = [*self._bwrap_arguments(launch.cwd), *start]
        else:
            lines.append(f"cd {quote(self._with_saved_paths(launch.cwd))}")
        lines.append("exec " + " \\\n  ".join(start))
        head = _SCRIPT_HEADER.format(
            name=name, number=number, links=quote(str(self.scratch.parent))
        )
        return head + "\n".join(lines)

    def _bwrap_arguments(self, cwd: str) -> list[str]:
        """Builds a command that shows the whole machine, plus the copies at their sandbox paths."""
        machine = sorted(f"/{name}" for name in os.listdir("/") if f"/{name}" != ROOT)
        copies = {path: tree.path for path, tree in self.trees.items()}
        copies[str(self.context.folder)] = self.scratch
        mounts = {self.context.mounts.inside(path): copy for path, copy in copies.items()}
        mounts[f"{SCRATCH}/tmp"] = self.scratch / "tmp"
        return [
            shlex.join([shutil.which("bwrap") or "bwrap", "--chdir", cwd]),
            shlex.join(word for path in machine for word in ("--dev-bind-try", path, path)),
            *(shlex.join(["--bind", str(copy), inside]) for inside, copy in mounts.items()),
        ]

    def _with_saved_paths(self, text: str) -> str:
        """Replaces the run's temporary paths in a text with the paths of their saved copies."""
        moves = {str(self.context.folder): self.scratch}
        moves |= {old: tree.path for old, tree in self.trees.items()}
        moves[str(self.context.folder.parent / "tmp")] = self.scratch / "tmp"
        for old, new in moves.items():
            text = text.replace(old, str(new))
        return text


def _copy_file(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    _copy_status(source, target)


def _copy_status(source: str | Path, target: str | Path) -> None:
    """Copies permissions and times, but no set-user-id bit, since other users may run the copy."""
    status = os.stat(source)
    os.chmod(target, status.st_mode & 0o777)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _save_files(context: TaskContext, save_to: Path) -> None:
    """Copies a task's files, except those that could pass for the scripts that a person runs."""
    for one in filter(None, [context.rival, context]):
        ours = [path.name for path in one.folder.glob("run*.sh")]
        _copy(one.folder, save_to, [*ours, "given", "again", "review"])


def _copy(folder: Path, to: Path, leave_out: Sequence[str] = ()) -> None:
    """Copies a folder without pipes, which would block, or links, which later copies follow."""
    files.sweep(folder)

    def unwanted(parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        return [
            path.name
            for path in paths
            if path.is_symlink()
            or not (path.is_dir() or path.is_file())
            or (path.parent == folder and path.name in leave_out)
        ]

    shutil.copytree(folder, to, ignore=unwanted, copy_function=_copy_file, dirs_exist_ok=True)
