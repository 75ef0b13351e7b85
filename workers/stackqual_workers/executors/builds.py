"""Runs builds in the repository's work trees."""

from functools import partial
from pathlib import Path

from stackqual.core.builds import Checkout
from stackqual.core.jobs import BuildRecipe
from stackqual.core.observations import Observation, Status
from stackqual.core.records import digest
from stackqual_workers import artifacts
from stackqual_workers.caches.cache_folder import CacheFolder
from stackqual_workers.executors.environment import forbidding_installs, verify_environment
from stackqual_workers.sandbox.bubblewrap import BASE, TREE
from stackqual_workers.work_trees import TreePool
from stackqual_workers.workspace import Workspace


def build(recipe: BuildRecipe, workspace: Workspace, attempt: int = 1) -> Observation:
    """Builds a checkout, and stores its artifacts if the policy declares any."""
    settings, pool = recipe.checkout.build, tree_pool_of(recipe.checkout.repo, workspace)
    with pool.build(recipe.checkout, afresh=attempt > 1) as (tree, result):
        if result.ok and settings and settings.artifacts:
            origin = TREE if workspace.machine.confinement.sandboxed else str(tree)
            with workspace.storing():
                return artifacts.collect(result, tree, origin, settings.artifacts, workspace.blobs)
        return result


def tree_pool_of(repo: str, workspace: Workspace) -> TreePool:
    machine = workspace.machine
    return TreePool(
        machine.settings.home / "trees" / digest(repo.lower())[:24],
        machine,
        machine.mirror(repo),
        partial(_run_build, workspace),
        workspace.pause,
    )


def _run_build(
    workspace: Workspace, checkout: Checkout, tree: Path, caches: CacheFolder
) -> Observation:
    assert checkout.build is not None
    assert checkout.environment is not None
    verify_environment(checkout.environment, workspace)
    tree_at = BASE if checkout.as_base else TREE
    with workspace.task_context(checkout.build, {"tree": tree}, tree_at=tree_at) as context:
        context.env = {**context.env, **caches.variables(context.env)}
        with forbidding_installs(checkout.environment, workspace.machine):
            run = context.run(checkout.build.run)
        status, message = run.status(None, None)
        # If the kernel kills a compiler for lack of memory, the build merely exits 2.
        if status is Status.FAILED and run.find(r"\bKilled\b|(Error |code=)137"):
            status = Status.CRASHED
        return context.finish(Observation(status, message), keep_log=True)
