"""Which workers may take a job."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from stackqual.domain.builds import Checkout, Toolchain
from stackqual.domain.jobs import BuildRecipe, GateRecipe, Job, ListRecipe, SurveyRecipe
from stackqual.domain.records import Record, digest
from stackqual.domain.stack import Stack
from stackqual.domain.wording import listed


class Post(StrEnum):
    """The jobs that a loop takes."""

    EMBEDDED = "embedded"
    """All of them, since there is nobody else."""
    SERVICE = "service"
    """Those that need the mirror or the pulls. They run no command of a repository."""
    WORKER = "worker"
    """All the others."""


class Needs(Record):
    repo: str = ""
    """In lower case."""
    labels: tuple[str, ...] = ()
    sandbox: bool = False
    environment: str = ""
    """Names what a worker can only check for itself: fingerprints, and files on its disk."""
    at_service: bool = False
    pinned: str | None = None
    """The one worker that is to take it, while that is there."""


class Decline(Record):
    """A worker's reason not to take jobs with some ``environment``."""

    why: str
    differs: Toolchain | None = None
    """It has this toolchain, in another version. With None, it lacks something."""


@dataclass(frozen=True)
class Offer:
    """A worker, as far as it decides what the worker may take."""

    name: str
    post: Post
    labels: Collection[str]
    sandboxed: bool = False
    declined: Mapping[str, Decline] = field(default_factory=dict)
    repo: str | None = None
    """The only one that its token can read."""

    def is_equipped(self, needs: Needs) -> bool:
        if self.post is Post.SERVICE:
            return needs.at_service
        if self.repo and self.repo.lower() != needs.repo:
            return False
        if not all(label in self.labels for label in needs.labels):
            return False
        # The only machine there is may as well try, and say what it lacks.
        return self.post is Post.EMBEDDED or (
            not needs.at_service and (self.sandboxed or not needs.sandbox)
        )

    def fits(self, needs: Needs) -> bool:
        return self.is_equipped(needs) and (
            self.post is not Post.WORKER
            or (needs.environment not in self.declined and needs.pinned in (None, self.name))
        )


def needs_of(job: Job, stack: Stack, pinned: str | None) -> Needs:
    recipe, parts = job.recipe, list[object]()
    match recipe:
        case SurveyRecipe():
            parts += recipe.toolchains
        case BuildRecipe():
            parts.append(recipe.checkout.environment)
        case GateRecipe():
            sides = recipe.tree, recipe.base, recipe.rival
            builds = {digest(side.environment) for side in sides if isinstance(side, Checkout)}
            parts += recipe.environment, sorted(builds)
            if (item := job.tasks[0].item) and item.source:
                parts += recipe.repo, recipe.settings.get("corpus")
        case ListRecipe() if recipe.corpus.paths_on_workers:
            parts += recipe.corpus.path, recipe.corpus.manifest
        case _:
            return Needs(at_service=True)
    return Needs(
        repo=stack.repo.lower(),
        labels=tuple(sorted(set(job.worker))),
        sandbox=bool(stack.outsiders),
        environment=digest(parts),
        pinned=pinned,
    )


def declines(needs: Needs, offers: Collection[Offer]) -> dict[str, Decline]:
    """By name, the workers that are equipped for it and have declined it."""
    return {
        offer.name: offer.declined[needs.environment]
        for offer in offers
        if offer.is_equipped(needs) and needs.environment in offer.declined
    }


def lack(needs: Needs, offers: Collection[Offer]) -> str:
    """Why none of these workers takes it."""
    label = f"the label {listed(needs.labels)}"
    if declined := declines(needs, offers):
        which = f"every worker with {label}" if needs.labels else "every worker"
        return f"{which} has declined it: {declined[min(declined)].why}"
    if (
        any(offer.is_equipped(Needs(repo=needs.repo, labels=needs.labels)) for offer in offers)
        and needs.sandbox
    ):
        which = f"no worker with {label}" if needs.labels else "no worker"
        return f"code from outside the team runs only in a sandbox, and {which} has one"
    return (
        f"no worker has {label}" if needs.labels else "no worker is taking this repository's jobs"
    )
