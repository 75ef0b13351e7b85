"""Runs builds."""

from functools import partial
from pathlib import Path

from stackqual.domain.builds import Checkout
from stackqual.domain.jobs import BuildRecipe
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import digest
from stackqual_workers import artifacts
from stackqual_workers.caches.cache_folder import CacheFolder
from stackqual_workers.executors.survey import leaving_software_alone, verify
from stackqual_workers.sandbox.layout import BASE, TREE
from stackqual_workers.tree_pool import TreePool
from stackqual_workers.workspace import Workspace


def build(recipe: BuildRecipe, workspace: Workspace, attempt: int = 1) -> Observation:
    settings, pool = recipe.checkout.build, pool_of(recipe.checkout.repo, workspace)
    with pool.build(recipe.checkout, afresh=attempt > 1) as (tree, made):
        if made.ok and settings and settings.artifacts:
            origin = TREE if workspace.machine.confinement.sandboxed else str(tree)
            with workspace.storing():
                return artifacts.collect(made, tree, origin, settings.artifacts, workspace.blobs)
        return made


def pool_of(repo: str, workspace: Workspace) -> TreePool:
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
    verify(checkout.environment, workspace)
    tree_at = BASE if checkout.as_base else TREE
    with workspace.bench(checkout.build, {"tree": tree}, tree_at=tree_at) as bench:
        bench.env = {**bench.env, **caches.variables(bench.env)}
        with leaving_software_alone(checkout.environment, workspace.machine):
            run = bench.run(checkout.build.run)
        status, message = run.status(None, None)
        # A compiler that the kernel killed for memory only makes the build exit 2.
        if status is Status.FAILED and run.find(r"\bKilled\b|(Error |code=)137"):
            status = Status.CRASHED
        return bench.finish(Observation(status, message), keep_log=True)
