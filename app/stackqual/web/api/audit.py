"""Who did what."""

from stackqual.services.views import audit
from stackqual.services.views.audit import AuditEntry
from stackqual.services.views.paging import Page
from stackqual.web.access import Maintainer, Operator, RepoName
from stackqual.web.api import REPO, api_router
from stackqual.web.parameters import AppContext, Paging

router = api_router("audit")


@router.get("/audit")
def list_audit(context: AppContext, _: Operator, window: Paging) -> Page[AuditEntry]:
    """Everything, sign-ins and tokens too. Newest first."""
    return audit.entries(context, None, window)


@router.get(f"{REPO}/audit")
def list_repository_audit(
    context: AppContext, repo: RepoName, _: Maintainer, window: Paging
) -> Page[AuditEntry]:
    """Newest first."""
    return audit.entries(context, repo, window)
