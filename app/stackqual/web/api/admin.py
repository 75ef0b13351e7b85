"""API routes for repositories, workers, the job queue and the audit log."""

from typing import Annotated

from pydantic import StringConstraints

from stackqual.admin import monitoring, repositories
from stackqual.admin.monitoring import AuditEntry
from stackqual.admin.repositories import Repository, register
from stackqual.core.pulls import check_repo_name
from stackqual.db.paging import Page
from stackqual.qualifications import progress
from stackqual.queue.workers import set_draining
from stackqual.web.access import CallerAccess, Maintainer, Operator, QualificationId, RepoName
from stackqual.web.api import REPO, RequestBody, api_router
from stackqual.web.parameters import AppContext, Paging, WorkerName

repositories_router = api_router("repositories", "/repos")
workers_router = api_router("workers")
audit_router = api_router("audit")


class RepositoryRequest(RequestBody):
    name: Annotated[str, StringConstraints(max_length=201)]
    """``owner/name``, as GitHub spells it."""
    url: Annotated[str, StringConstraints(min_length=1, max_length=2000)]
    """The URL that git fetches the repository from."""
    private: bool | None = None
    """If this is left out, GitHub's answer applies, or failing that the stored value."""


@repositories_router.get("")
def list_repositories(
    context: AppContext, access: CallerAccess, window: Paging
) -> Page[Repository]:
    """List the repositories that the caller can read."""
    return repositories.list_repositories(context, access.readable(), window)


@repositories_router.post("", status_code=201)
def add_repository(context: AppContext, by: Operator, body: RepositoryRequest) -> Repository:
    """Register a repository, or change its URL. An operator's policy file stays in force."""
    policy = repositories.operators_policy(context, check_repo_name(body.name))
    return Repository.of(
        register(context, body.name, body.url, policy, private=body.private, by=by)
    )


@workers_router.get("/qualifications/{id}/live")
def get_live(context: AppContext, id: QualificationId) -> progress.LiveProgress:
    """Get a qualification's progress, time remaining, and the tails of its running logs."""
    return progress.live_progress(context, id)


@workers_router.get("/workers")
def list_workers(access: CallerAccess, window: Paging) -> Page[monitoring.Worker]:
    """List the workers. If the service has a public URL, only the operator sees their machines."""
    return monitoring.list_workers(access, window)


@workers_router.get("/jobs")
def list_jobs(
    access: CallerAccess, window: Paging, state: monitoring.JobState | None = None
) -> Page[monitoring.Job]:
    """List the running jobs, and then the waiting jobs in the order in which they would start."""
    return monitoring.list_jobs(access, state, window)


@workers_router.post("/workers/{worker}/drain", status_code=204)
def drain_worker(context: AppContext, by: Operator, worker: WorkerName) -> None:
    """Let a worker finish its current jobs, and stop it from claiming more."""
    set_draining(context, worker, True, by)


@workers_router.post("/workers/{worker}/resume", status_code=204)
def resume_worker(context: AppContext, by: Operator, worker: WorkerName) -> None:
    """Let a drained worker claim jobs again."""
    set_draining(context, worker, False, by)


@audit_router.get("/audit")
def list_audit(context: AppContext, _: Operator, window: Paging) -> Page[AuditEntry]:
    """List the whole audit log, including sign-ins and tokens, newest first."""
    return monitoring.list_audit_entries(context, None, window)


@audit_router.get(f"{REPO}/audit")
def list_repository_audit(
    context: AppContext, repo: RepoName, _: Maintainer, window: Paging
) -> Page[AuditEntry]:
    """List a repository's audit log, newest first."""
    return monitoring.list_audit_entries(context, repo, window)
