"""API routes for reviewing a pull: findings, decisions, attestations and references."""

from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from stackqual.admin.access import Access
from stackqual.core.changes import ChangedFunction
from stackqual.core.references import MAX_NOTE_LENGTH, Reference, Snapshot
from stackqual.core.remake import Subject
from stackqual.core.reviews import (
    LONGEST_TITLE,
    ApprovalRequest,
    Attestation,
    AttestationRequest,
    Decision,
    DecisionKind,
    OwnPolicyRequest,
    Review,
    Severity,
    WaiverRequest,
)
from stackqual.core.roles import Caller, Role
from stackqual.core.text import listed
from stackqual.db.paging import Page
from stackqual.github.context import ServiceContext
from stackqual.qualifications.outputs import DiffChoice
from stackqual.reviews import attestations, decisions, findings, references
from stackqual.reviews.findings import LONGEST_BODY, LONGEST_NAME, Finding, FindingStep
from stackqual.reviews.pattern_findings import FindingDraft, draft_finding
from stackqual.web.access import (
    CallerAccess,
    Lab,
    Maintainer,
    QueriedQualification,
    Readable,
    RepoName,
    Reviewer,
    SignedIn,
)
from stackqual.web.api import PULL, REPO, RequestBody, api_router
from stackqual.web.api.qualifications import diff_response
from stackqual.web.parameters import (
    CELL_PARAMETER,
    MAX_INTEGER,
    AppContext,
    FunctionName,
    Number,
    PageNumber,
    Paging,
    ReferenceItem,
    ShortText,
)

findings_router = api_router("findings", PULL)
decisions_router = api_router("decisions", PULL)
attestations_router = api_router("attestations", REPO)
references_router = api_router("references", REPO)

_RETRY: dict[int | str, dict[str, Any]] = {
    200: {"model": Attestation, "description": "A retry, which counts only once."}
}

_Markdown = Annotated[str, Field(max_length=LONGEST_BODY)]
_Name = Annotated[str, Field(max_length=LONGEST_NAME)]


async def _finding_address(
    repo: RepoName, number: Number, finding: Number
) -> findings.FindingAddress:
    return repo, number, finding


FindingInPath = Annotated[findings.FindingAddress, Depends(_finding_address)]


def _is_maintainer(access: CallerAccess, repository: Readable) -> bool:
    return access.has(Role.MAINTAINER, repository)


_IsMaintainer = Annotated[bool, Depends(_is_maintainer)]


class PatternRequest(RequestBody):
    qualification: int = Field(ge=1, le=MAX_INTEGER)
    gate: _Name
    id: _Name


class FindingRequest(RequestBody):
    severity: Severity
    title: str = Field(max_length=LONGEST_TITLE)
    body: _Markdown = ""
    head: str | None = Field(None, max_length=40)
    """The head commit that you have read. The default is the pull's current head."""
    file: _Name | None = None
    line: int | None = Field(None, ge=1, le=MAX_INTEGER)
    pattern: PatternRequest | None = None
    """The pattern of changed outputs that the finding is about. Its example and a link to it are
    added to the body, and `head` defaults to the head that has it."""


class ReplyRequest(RequestBody):
    body: _Markdown


class StepRequest(RequestBody):
    body: _Markdown = ""


class RepairRequest(StepRequest):
    commit: str = Field(max_length=40)
    """One of the pull's revisions or own commits."""
    test: _Name | None = None
    """A test, an item or a command gate that fails without the repair."""
    gate: _Name | None = None


class AcceptRequest(RequestBody):
    body: _Markdown
    """Why the finding is accepted as a known limit."""
    link: _Name
    """The URL where the limit is tracked."""


class FreezeRequest(RequestBody):
    name: str = Field(max_length=64)
    qualification: int = Field(ge=1, le=MAX_INTEGER, strict=True)
    reason: str = Field("", max_length=MAX_NOTE_LENGTH)


class SnapshotRequest(RequestBody):
    reason: str = Field("", max_length=MAX_NOTE_LENGTH)


@findings_router.get("/findings")
def list_findings(
    context: AppContext,
    repo: RepoName,
    number: Number,
    window: Paging,
    state: findings.FindingFilter = "all",
) -> Page[Finding]:
    """List a pull's findings: the open ones first, the most severe at the top."""
    return findings.list_findings(context, repo, number, window, state)


@findings_router.post("/findings", status_code=201)
def raise_finding(
    request: Request,
    context: AppContext,
    access: CallerAccess,
    repo: RepoName,
    number: Number,
    by: Reviewer,
    body: FindingRequest,
) -> Finding:
    """Raise a finding. A P0 or P1 keeps the pull from passing until a reviewer closes it."""
    fields = body.model_dump(exclude={"pattern"})
    if body.pattern:
        draft = draft_of(request, access, repo, number, body.pattern)
        fields |= {"body": f"{body.body}\n\n{draft.body}".lstrip(), "head": body.head or draft.head}
    raised = findings.raise_finding(context, repo, number, by, **fields)
    return findings.get_finding(context, repo, number, raised)


def draft_of(
    request: Request, access: Access, repo: str, number: int, pattern: PatternRequest
) -> FindingDraft:
    """The text of a finding about a pattern, if the caller may read its qualification."""
    access.repository_of(pattern.qualification)
    site = access.context.settings.public_url or str(request.base_url)
    where = pattern.qualification, pattern.gate, pattern.id
    return draft_finding(access.context, repo, number, *where, site.rstrip("/"))


@findings_router.get("/findings/{finding}")
def get_finding(context: AppContext, address: FindingInPath) -> Finding:
    """Get a finding, with its location in the current head and whether its repair is verified."""
    return findings.get_finding(context, *address)


@findings_router.get("/findings/{finding}/history")
def list_finding_history(
    context: AppContext, address: FindingInPath, window: Paging
) -> Page[FindingStep]:
    """List a finding's replies and changes of state, oldest first."""
    return findings.history(context, *address, window)


@findings_router.post("/findings/{finding}/replies", status_code=201)
def reply_to_finding(
    context: AppContext, address: FindingInPath, caller: SignedIn, body: ReplyRequest
) -> Finding:
    """Reply to a finding. Any authenticated reader of the repository can, except a lab."""
    findings.reply(context, address, caller.actor, body.body)
    return findings.get_finding(context, *address)


@findings_router.post("/findings/{finding}/repair")
def repair_finding(
    context: AppContext,
    address: FindingInPath,
    caller: SignedIn,
    access: CallerAccess,
    repository: Readable,
    body: RepairRequest,
) -> Finding:
    """Mark a finding as repaired, as the pull's author or a reviewer.

    A blocking finding still blocks the merge until a reviewer resolves it.
    """
    is_reviewer = access.has(Role.REVIEWER, repository)
    findings.mark_repaired(
        context, address, caller.actor, is_reviewer=is_reviewer, **body.model_dump()
    )
    return findings.get_finding(context, *address)


@findings_router.post("/findings/{finding}/resolve")
def resolve_finding(
    context: AppContext, address: FindingInPath, by: Reviewer, body: StepRequest | None = None
) -> Finding:
    """Resolve a finding. The pull's author may resolve only the findings that they raised."""
    findings.resolve(context, address, by, body.body if body else "")
    return findings.get_finding(context, *address)


@findings_router.post("/findings/{finding}/accept")
def accept_finding(
    context: AppContext, address: FindingInPath, by: Reviewer, body: AcceptRequest
) -> Finding:
    """Close a finding as a known limit. The pull's author may do so only if they raised it."""
    findings.accept(context, address, by, body.body, body.link)
    return findings.get_finding(context, *address)


@findings_router.post("/findings/{finding}/reopen")
def reopen_finding(
    context: AppContext, address: FindingInPath, by: Reviewer, body: StepRequest | None = None
) -> Finding:
    """Reopen a finding that is closed, or whose repair is not convincing."""
    findings.reopen(context, address, by, body.body if body else "")
    return findings.get_finding(context, *address)


@findings_router.get("/reviews")
def list_reviews(
    context: AppContext, repo: RepoName, number: Number, window: Paging
) -> Page[Review]:
    """List the reviews that anyone has submitted on GitHub, newest first."""
    return findings.list_reviews(context, repo, number, window)


# Decisions: approvals, waivers, and permission for a pull to be judged by its own policy.


@decisions_router.get("/decisions")
def list_decisions(
    context: AppContext,
    repo: RepoName,
    number: Number,
    window: Paging,
    kind: DecisionKind | None = None,
) -> Page[Decision]:
    """List a pull's decisions: those that still apply, then those that lapsed or were withdrawn."""
    return decisions.list_decisions(context, repo, number, window, kind)


@decisions_router.post("/approvals", status_code=201)
def approve_change(
    context: AppContext, repo: RepoName, number: Number, by: Reviewer, body: ApprovalRequest
) -> Decision:
    """Approve the pull's own change. To let an outsider's head run, use `run-approvals` instead."""
    return decisions.approve_change(context, repo, number, body, by)


@decisions_router.delete("/approvals/{id}")
def withdraw_approval(
    context: AppContext,
    repo: RepoName,
    number: Number,
    id: Number,
    by: Reviewer,
    is_maintainer: _IsMaintainer,
) -> Decision:
    """Withdraw your own approval. A maintainer can withdraw anyone's approval."""
    return decisions.withdraw(context, repo, number, "approval", id, by, maintains=is_maintainer)


@decisions_router.post("/waivers", status_code=201)
def waive(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer, body: WaiverRequest
) -> Decision:
    """Waive a gate, or some of its items. The verdict is updated at once."""
    return decisions.waive(context, repo, number, body, by)


@decisions_router.delete("/waivers/{id}")
def withdraw_waiver(
    context: AppContext, repo: RepoName, number: Number, id: Number, by: Maintainer
) -> Decision:
    """Withdraw a waiver. The verdict is updated at once."""
    return decisions.withdraw(context, repo, number, "waiver", id, by, maintains=True)


@decisions_router.post("/own-policy", status_code=201)
def allow_own_policy(
    context: AppContext, repo: RepoName, number: Number, by: Maintainer, body: OwnPolicyRequest
) -> Decision:
    """Permit the pull to be judged by its own policy and reference. The pull is qualified again."""
    return decisions.allow_own_policy(context, repo, number, body, by)


@decisions_router.delete("/own-policy/{id}")
def withdraw_own_policy(
    context: AppContext, repo: RepoName, number: Number, id: Number, by: Maintainer
) -> Decision:
    """Withdraw the permission, so that the pull is qualified again under the target's policy."""
    return decisions.withdraw(context, repo, number, "own_policy", id, by, maintains=True)


# Attestations: the results that labs post for external gates.


@attestations_router.get("/attestations/awaited")
def list_awaited(
    context: AppContext,
    access: CallerAccess,
    repo: RepoName,
    window: Paging,
    gate: Annotated[str | None, Query(max_length=64)] = None,
) -> Page[attestations.AwaitedAttestation]:
    """List the candidates that are waiting for a lab's result, oldest first.

    Without `gate`, the list covers the gates of the caller's token.
    """
    return attestations.list_awaited(context, repo, [gate] if gate else access.caller.gates, window)


@attestations_router.get("/pulls/{number}/attestations")
def list_attestations(
    context: AppContext, repo: RepoName, number: Number, window: Paging
) -> Page[Attestation]:
    """List the labs' results for every candidate that the pull has had, newest first."""
    return attestations.list_attestations(context, repo, number, window)


@attestations_router.post("/pulls/{number}/attestations", status_code=201, responses=_RETRY)
def attest(
    context: AppContext,
    repo: RepoName,
    number: Number,
    lab: Lab,
    body: AttestationRequest,
    response: Response,
) -> Attestation:
    """Post a result for the current candidate. Every result counts, and none can be withdrawn."""
    return _attest(context, repo, number, lab, body, response)


@attestations_router.post("/merge-groups/attestations", status_code=201, responses=_RETRY)
def attest_merge_group(
    context: AppContext, repo: RepoName, lab: Lab, body: AttestationRequest, response: Response
) -> Attestation:
    """Post a result for the open merge group whose head is the given commit."""
    return _attest(context, repo, None, lab, body, response)


def _attest(
    context: ServiceContext,
    repo: str,
    number: int | None,
    lab: Caller,
    body: AttestationRequest,
    response: Response,
) -> Attestation:
    if body.gate not in lab.gates:
        raise HTTPException(403, f"{lab.actor} posts for {listed(lab.gates)}, not {body.gate!r}.")
    attestation, is_new = attestations.attest(context, repo, number, body, lab.actor)
    response.status_code = 201 if is_new else 200
    return attestation


# References and snapshots.


@references_router.get("/references")
def list_references(
    context: AppContext, repo: RepoName, window: Paging
) -> Page[references.ReferenceSummary]:
    """List a repository's references, newest first."""
    return references.list_references(context, repo, window)


@references_router.post("/references", status_code=201)
def freeze_reference(
    context: AppContext, repo: RepoName, by: Maintainer, body: FreezeRequest
) -> Reference:
    """Freeze a finished qualification as a reference, which can never be changed or deleted."""
    return references.freeze_reference(
        context, repo, body.name, body.qualification, body.reason, by
    )


@references_router.get("/references/{reference}")
def get_reference(context: AppContext, repo: RepoName, reference: str) -> Reference:
    """Get a reference, with its qualification as it was when frozen."""
    return references.get_reference(context, repo, reference)


@references_router.get("/references/{reference}/comparison")
def compare_with_reference(
    context: AppContext,
    repo: RepoName,
    reference: str,
    qualification: QueriedQualification,
    window: Paging,
    gate: Annotated[str | None, Query(max_length=64)] = None,
) -> references.ReferenceComparison:
    """Compare any qualification of the repository with a reference. This changes no verdict."""
    found = references.compare(context, repo, reference, qualification, gate, window)

    def with_address(one: references.ItemDifference) -> references.ItemDifference:
        axes = {f"cell.{axis}": value for axis, value in one.cell.items()}
        query = urlencode({"qualification": qualification, "path": one.path, **axes})
        below = quote(f"{repo}/references/{found.reference.name}/gates/{one.gate}/item")
        address = f"/api/v1/repos/{below}?{query}" if one.outputs_differ else None
        return one.model_copy(update={"diff": address})

    differences = window.page_of(
        list(map(with_address, found.differences.items)), found.differences.total
    )
    return found.model_copy(update={"differences": differences})


@references_router.get("/references/{reference}/gates/{gate}")
def compare_gate_with_reference(
    context: AppContext, reference: str, gate: str, qualification: QueriedQualification
) -> references.GateBesideReference:
    """Get the patterns and metrics of the outputs that differ from those of a reference.

    They exist once they have been asked for, by a POST to the gate's `outputs` with `reference`.
    """
    return references.compare_gate(context, qualification, Subject(gate=gate, reference=reference))


@references_router.get("/references/{reference}/gates/{gate}/functions")
def list_functions_changed_from_reference(
    context: AppContext,
    reference: str,
    gate: str,
    qualification: QueriedQualification,
    window: Paging,
    pattern: ShortText = "",
) -> Page[ChangedFunction]:
    """List the functions that differ from a reference's, or those of one pattern."""
    subject = Subject(gate=gate, reference=reference)
    return references.changed_functions(context, qualification, subject, pattern or None, window)


@references_router.get("/references/{reference}/gates/{gate}/item", openapi_extra=CELL_PARAMETER)
def compare_item_with_reference(
    context: AppContext,
    subject: ReferenceItem,
    qualification: QueriedQualification,
    function: FunctionName = "",
    page: PageNumber = 1,
) -> references.ItemBesideReference:
    """Compare one item's output with its output in a reference."""
    return references.compare_item(context, qualification, subject, DiffChoice(function, page))


@references_router.get(
    "/references/{reference}/gates/{gate}/item.diff",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/plain": {}}}},
    openapi_extra=CELL_PARAMETER,
)
def get_item_diff_with_reference(
    context: AppContext,
    subject: ReferenceItem,
    qualification: QueriedQualification,
    function: FunctionName = "",
) -> StreamingResponse:
    """Get the whole comparison of an item's output with a reference's, as a unified diff."""
    return diff_response(references.item_diff(context, qualification, subject, function))


@references_router.get("/snapshots")
def list_snapshots(context: AppContext, repo: RepoName, window: Paging) -> Page[Snapshot]:
    """List the open pulls that are marked as snapshots, the most recently marked first."""
    return references.list_snapshots(context, repo, window)


@references_router.put("/pulls/{number}/snapshot")
def mark_snapshot(
    context: AppContext,
    repo: RepoName,
    number: Number,
    by: Maintainer,
    body: SnapshotRequest | None = None,
) -> Snapshot:
    """Mark a pull as a snapshot.

    The pull, and every pull that depends on it, is `reference_only` until the mark is removed.
    """
    return references.mark_snapshot(context, repo, number, body.reason if body else "", by)


@references_router.delete("/pulls/{number}/snapshot", status_code=204)
def unmark_snapshot(context: AppContext, repo: RepoName, number: Number, by: Maintainer) -> None:
    """Remove the snapshot mark. The pull and those that depend on it are judged again."""
    references.unmark_snapshot(context, repo, number, by)
