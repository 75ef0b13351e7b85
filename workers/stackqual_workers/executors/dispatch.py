"""Chooses the executor for a job's recipe, and implements the short ones that compose trees."""

from collections.abc import Sequence
from typing import assert_never

from stackqual.core.jobs import (
    BuildRecipe,
    ComposeRecipe,
    FindCandidatesRecipe,
    FingerprintRecipe,
    GateRecipe,
    ListRecipe,
    Recipe,
)
from stackqual.core.observations import Observation, Status
from stackqual.core.old_tests import RestoreRecipe
from stackqual.core.text import listed
from stackqual.gates.registry import gate_from
from stackqual.git.compose import compose
from stackqual.git.expansion import UnavailableError
from stackqual.qualifications.inputs import sources_of, with_other_repositories
from stackqual.qualifications.old_tests import with_old_tests
from stackqual_workers.executors.builds import build
from stackqual_workers.executors.environment import fingerprint_environments
from stackqual_workers.executors.gates import run_gate
from stackqual_workers.executors.listing import list_corpus
from stackqual_workers.workspace import Report, TaskQueue, Todo, Workspace


def execute(
    recipe: Recipe,
    todo: Sequence[Todo],
    workspace: Workspace,
    report: Report,
    queue: TaskQueue | None = None,
) -> None:
    """Runs the tasks, and passes each result to ``report``.

    If several workers share the job, ``queue`` supplies this worker's part of ``todo``.
    """
    measures_time = isinstance(recipe, GateRecipe) and gate_from(recipe.settings).measures_time
    with workspace.machine.running_job(workspace.pause, exclusive=measures_time):
        match recipe:
            case GateRecipe():
                queue = TaskQueue(todo) if queue is None else queue
                run_gate(recipe, todo, workspace, report, queue)
            case BuildRecipe():
                report(*todo[0], build(recipe, workspace, attempt=todo[0][1]))
            case ListRecipe():
                report(*todo[0], list_corpus(recipe, workspace))
            case FingerprintRecipe():
                report(*todo[0], fingerprint_environments(recipe, workspace))
            case ComposeRecipe():
                report(*todo[0], _compose_for_probe(recipe, workspace))
            case RestoreRecipe():
                report(*todo[0], _restore_tests(recipe, workspace))
            case FindCandidatesRecipe():
                found = workspace.machine.find_candidates(recipe).model_dump(mode="json")
                report(*todo[0], Observation(Status.OK, detail=found))
            case _:
                assert_never(recipe)


def _compose_for_probe(recipe: ComposeRecipe, workspace: Workspace) -> Observation:
    """Composes the own change on top of the extra pulls that the probe is testing.

    An added pull that has a conflict is left out, so that the others can still be tried.
    """
    mirror, added = workspace.machine.mirror(recipe.repo), list(recipe.added)
    while True:
        composition = compose(mirror, recipe.base, [*recipe.below, *added, recipe.own])
        if (conflict := composition.conflict) is None:
            break
        if conflict.layer not in added:
            message = f"{conflict.layer.pull} does not apply in {listed(conflict.files, 3)}"
            return Observation(Status.FAILED, message)
        added.remove(conflict.layer)
    assert workspace.machine.upstream is not None
    upstream = workspace.machine.upstream(recipe.repo)
    try:
        expanded = upstream.expand(composition.steps[-1].tree, recipe.base, recipe.skip_checkout)
    except UnavailableError as error:
        return Observation(Status.FAILED, str(error))
    tree = with_other_repositories(mirror, expanded.tree, recipe.elsewhere)
    sources = sources_of(mirror, tree, recipe.inputs) if recipe.inputs else tree
    detail = {"tree": tree, "sources": sources, "added": [layer.pull for layer in added]}
    return Observation(Status.OK, detail=detail)


def _restore_tests(recipe: RestoreRecipe, workspace: Workspace) -> Observation:
    """Composes the candidate with the baseline's version of its tests."""
    mirror = workspace.machine.mirror(recipe.repo)
    tree, found = with_old_tests(mirror, recipe)
    sources = sources_of(mirror, tree, recipe.inputs) if recipe.inputs else tree
    restored = found.model_copy(update={"tree": tree, "sources": sources})
    return Observation(Status.OK, detail=restored.model_dump(mode="json"))
