"""Every router of the dashboard, in the order in which addresses are tried."""

from stackqual.web.dashboard import (
    decisions,
    diffs,
    evidence,
    findings,
    forms,
    pages,
    references,
    workers,
)

_MODULES = [workers, evidence, pages, forms, diffs, findings, decisions, references]
ROUTERS = [module.router for module in _MODULES]
