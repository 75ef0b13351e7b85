"""API routes that ask for outputs which are not stored."""

from stackqual.core.remake import Availability
from stackqual.qualifications import remake
from stackqual.web.access import QualificationId, QualificationReviewer
from stackqual.web.api import api_router
from stackqual.web.parameters import CELL_PARAMETER, AppContext, SubjectQuery

router = api_router("outputs", "/qualifications/{id}/gates/{gate}")


@router.get("/outputs", openapi_extra=CELL_PARAMETER)
def get_outputs_state(
    context: AppContext, id: QualificationId, subject: SubjectQuery
) -> Availability:
    """Say whether an item's outputs, or all the changed outputs of a gate, can be compared."""
    return remake.availability(context, id, subject)


@router.post("/outputs", status_code=202, openapi_extra=CELL_PARAMETER)
def request_outputs(
    context: AppContext, by: QualificationReviewer, id: QualificationId, subject: SubjectQuery
) -> Availability:
    """Have a worker make the outputs that are not stored, and compare them.

    This changes no verdict. Asking again while they are being made adds no work.
    """
    return remake.request_outputs(context, id, subject, by)
