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

ROUTERS = (
    workers.router,
    evidence.router,
    pages.router,
    forms.router,
    diffs.router,
    findings.router,
    decisions.router,
    references.router,
)
