"""Builds a project, plants its cases one after another, and asks a program about each."""

import copy
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from random import Random
from typing import Protocol

from benchmarks.verdicts.answers import Answer
from benchmarks.verdicts.cases import Case, Planned
from benchmarks.verdicts.forge import Forge
from benchmarks.verdicts.programs import inherited
from benchmarks.verdicts.scoring import Result, score

_PULLS_OF_A_CASE = 20


class Program(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def options(self) -> Sequence[str]: ...

    def session(
        self, forge: Forge, env: dict[str, str], served: bool
    ) -> AbstractContextManager[Callable[[int | str], Answer]]: ...

    def close(self) -> None: ...


def find(tool: str) -> str | None:
    """Tools of this Python's environment come first, even if it is not activated."""
    return shutil.which(tool, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def run_project(
    cases: Sequence[Planned], program: Program, seed: int, folder: Path
) -> Iterator[Result]:
    family, machine = cases[0].family, folder / "machine"
    (machine / "bin").mkdir(parents=True)
    tools = [str(Path(str(find(tool))).parent) for tool in (*family.needs, "git")]
    path = dict.fromkeys([str(machine / "bin"), *tools, "/usr/bin", "/bin"])
    env = inherited() | {"PATH": ":".join(path)}
    project = family(cases[0].variant, Random(f"{seed} {cases[0].project} project"), machine)
    target = project.files()
    forge = Forge(folder / "repository", target)

    with program.session(forge, env, family.served) as ask:
        for planned in cases:
            started = time.monotonic()
            forge.reset(_PULLS_OF_A_CASE * planned.index)
            rng = Random(f"{seed} {planned.id}")
            case = Case(rng, forge, target, ask)
            edited = copy.deepcopy(project)
            what = planned.form.plant(edited, case)
            answer = ask(case.subject or case.submit(edited))
            yield Result(
                id=planned.id,
                family=family.family,
                form=planned.form.name,
                history=case.history,
                what=what,
                truth=planned.form.truth,
                answer=answer,
                outcome=score(planned.form, case, answer),
                seconds=round(time.monotonic() - started, 2),
            )
