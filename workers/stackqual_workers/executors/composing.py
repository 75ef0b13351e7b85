"""Composes further trees to build: the probe's, and the candidate with the old tests."""

from stackqual.domain.jobs import ComposeRecipe
from stackqual.domain.observations import Observation, Status
from stackqual.domain.old_tests.records import RestoreRecipe
from stackqual.domain.wording import listed
from stackqual.git.compose import compose
from stackqual.git.expansion import UnavailableError
from stackqual.git.old_tests import with_old_tests
from stackqual.services.judging.inputs import sources_of, with_elsewhere
from stackqual_workers.workspace import Workspace


def compose_trial(recipe: ComposeRecipe, workspace: Workspace) -> Observation:
    """An added pull that clashes with an earlier one is left out, so that the rest get a try."""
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
        whole = upstream.expand(composition.steps[-1].tree, recipe.base, recipe.skip_checkout)
    except UnavailableError as error:
        return Observation(Status.FAILED, str(error))
    tree = with_elsewhere(mirror, whole.tree, recipe.elsewhere)
    sources = sources_of(mirror, tree, recipe.inputs) if recipe.inputs else tree
    detail = {"tree": tree, "sources": sources, "added": [layer.pull for layer in added]}
    return Observation(Status.OK, detail=detail)


def restore_tests(recipe: RestoreRecipe, workspace: Workspace) -> Observation:
    mirror = workspace.machine.mirror(recipe.repo)
    tree, found = with_old_tests(mirror, recipe)
    sources = sources_of(mirror, tree, recipe.inputs) if recipe.inputs else tree
    restored = found.model_copy(update={"tree": tree, "sources": sources})
    return Observation(Status.OK, detail=restored.model_dump(mode="json"))
