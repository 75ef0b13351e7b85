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

_MODULES = [repositories, pulls, edits, stacks, qualifications, items, diffs, findings, decisions]
_MODULES += [attestations, references, exports, workers, audit]
ROUTERS = [module.router for module in _MODULES]
