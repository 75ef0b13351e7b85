"""Hands a job's tasks to the executor of its recipe."""

from collections.abc import Sequence
from typing import assert_never

from stackqual.domain.jobs import (
    BuildRecipe,
    ComposeRecipe,
    GateRecipe,
    ListRecipe,
    Recipe,
    ScoutRecipe,
    SurveyRecipe,
)
from stackqual.domain.observations import Observation, Status
from stackqual.domain.old_tests.records import RestoreRecipe
from stackqual.gates.registry import gate_from
from stackqual_workers.executors.building import build
from stackqual_workers.executors.composing import compose_trial, restore_tests
from stackqual_workers.executors.gating import run_gate
from stackqual_workers.executors.listing import list_corpus
from stackqual_workers.executors.survey import survey
from stackqual_workers.feed import Feed, Report, Todo
from stackqual_workers.workspace import Workspace


def execute(
    recipe: Recipe,
    todo: Sequence[Todo],
    workspace: Workspace,
    report: Report,
    feed: Feed | None = None,
) -> None:
    """If several workers share the job, ``feed`` has this one's part of ``todo``."""
    measures = isinstance(recipe, GateRecipe) and gate_from(recipe.settings).measures_time
    with workspace.machine.occupied(workspace.pause, alone=measures):
        match recipe:
            case GateRecipe():
                run_gate(recipe, todo, workspace, report, Feed(todo) if feed is None else feed)
            case BuildRecipe():
                report(*todo[0], build(recipe, workspace, attempt=todo[0][1]))
            case ListRecipe():
                report(*todo[0], list_corpus(recipe, workspace))
            case SurveyRecipe():
                report(*todo[0], survey(recipe, workspace))
            case ComposeRecipe():
                report(*todo[0], compose_trial(recipe, workspace))
            case RestoreRecipe():
                report(*todo[0], restore_tests(recipe, workspace))
            case ScoutRecipe():
                scouted = workspace.machine.scout(recipe).model_dump(mode="json")
                report(*todo[0], Observation(Status.OK, detail=scouted))
            case _:
                assert_never(recipe)
