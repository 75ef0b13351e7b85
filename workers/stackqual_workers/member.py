"""A process's place in the queue: its machine, its job loop, and its row among the workers."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

from stackqual.domain.placement import Post
from stackqual.git.mirror import Mirror
from stackqual.services.context import Context
from stackqual.services.fleet.leases import trees_in_use
from stackqual.services.fleet.workers import Identity
from stackqual.services.judging.upstream import Upstream
from stackqual.services.stacks.scout import Fields, scout, stored_field
from stackqual.store.qualifications import SERVICE
from stackqual.store.seen_items import SeenItems
from stackqual_workers.crew import Crew
from stackqual_workers.job_loop import JobLoop
from stackqual_workers.machine import Machine
from stackqual_workers.presence import presence
from stackqual_workers.sandbox import Confinement

GRACE_SECONDS = 5


@dataclass(frozen=True)
class Member:
    identity: Identity
    loop: JobLoop
    crew: Crew
    machine: Machine


@contextmanager
def member(
    context: Context,
    confined: Confinement,
    *,
    post: Post = Post.EMBEDDED,
    check: Fields | None = None,
    mirror: Callable[[str], Mirror] | None = None,
    repo: str | None = None,
) -> Iterator[Member]:
    """On leaving it, what runs is killed, and its jobs go back with the results they have."""
    settings = context.settings
    with presence(context) as scratch:
        run = SERVICE if check is None else scratch.name
        machine = Machine(
            settings,
            confined,
            scratch,
            context.blobs,
            mirror or context.mirror,
            partial(trees_in_use, context),
            partial(scout, check or partial(stored_field, context), context.blobs),
            partial(Upstream, context, served=check is None),
            SeenItems(context.database, context.blobs),
        )
        identity = Identity(
            name=scratch.name,
            run=run,
            host=platform.node(),
            labels=list(settings.labels),
            slots=settings.slots,
            sandboxed=confined.sandboxed,
            version=version("stackqual"),
            repo=repo,
        )
        loop, crew = JobLoop(context, machine, run, scratch.name, post), Crew()
        try:
            yield Member(identity, loop, crew, machine)
        finally:
            crew.close()
            loop.stop()
            crew.wait_until_idle(GRACE_SECONDS)
