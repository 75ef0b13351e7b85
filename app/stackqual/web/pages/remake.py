"""The form that asks for outputs which are not stored."""

from fastapi import APIRouter
from fastapi.responses import RedirectResponse

from stackqual.qualifications import remake
from stackqual.web.access import CallerAccess, QualificationId, QualificationReviewer
from stackqual.web.pages import links
from stackqual.web.parameters import AppContext, SubjectQuery

router = APIRouter(include_in_schema=False)


@router.post("/qualifications/{id}/gates/{gate}/outputs")
def request_outputs_form(
    context: AppContext,
    access: CallerAccess,
    by: QualificationReviewer,
    id: QualificationId,
    subject: SubjectQuery,
) -> RedirectResponse:
    subject = remake.request_outputs(context, id, subject, by).subject
    if subject.reference:
        page = links.beside_reference(access.repository_of(id).name, id, subject)
    elif subject.item is None:
        page = links.gate(id, subject.gate)
    else:
        page = links.item(id, subject.gate, subject.item, subject.cell)
    return RedirectResponse(page, 303)
