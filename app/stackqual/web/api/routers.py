"""Every router of the API, in the order in which addresses are tried."""

from stackqual.web.api import (
    attestations,
    audit,
    decisions,
    diffs,
    edits,
    exports,
    findings,
    items,
    pulls,
    qualifications,
    references,
    repositories,
    stacks,
    workers,
)

ROUTERS = (
    repositories.router,
    pulls.router,
    edits.router,
    stacks.router,
    qualifications.router,
    items.router,
    diffs.router,
    findings.router,
    decisions.router,
    attestations.router,
    references.router,
    exports.router,
    workers.router,
    audit.router,
)
