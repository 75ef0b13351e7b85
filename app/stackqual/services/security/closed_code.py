"""Keeps a private repository's code out of documents that were written while it was in sight."""

from typing import TypeVar

from sqlalchemy.orm import Session

from stackqual.domain.document import Qualification
from stackqual.domain.pulls import split_name
from stackqual.domain.reasons import Reason
from stackqual.domain.reports import GateReport
from stackqual.store import repositories
from stackqual.store.tables import RepositoryRow

Q = TypeVar("Q", bound=Qualification)
_WITHHELD = "This is withheld, since it may quote a private repository that is not shared."
_STEP = "Those who can read both repositories can still open its items and logs."


def repositories_used(document: Qualification) -> set[str]:
    """The other repositories whose code its builds and gates could see."""
    known = (split_name(one.pull)[0] for one in document.prerequisites if one.head)
    return {name for name in known if name.lower() != document.repo.lower()}


def without_closed_code(session: Session, viewer: RepositoryRow, document: Q) -> Q:
    """Verdicts, codes and counts stay. Whatever a command may have printed goes."""
    if not repositories.hidden(session, viewer, repositories_used(document)):
        return document

    def reason(one: Reason) -> Reason:
        return Reason(code=one.code, message=_WITHHELD, next_step=_STEP, gate=one.gate)

    def gate(one: GateReport) -> GateReport:
        kept = {"name", "kind", "outcome", "required", "attested", "counts", "log", "runs"}
        return GateReport(**{name: getattr(one, name) for name in kept}, summary=_WITHHELD)

    return document.model_copy(
        update={
            "reasons": tuple(dict.fromkeys(map(reason, document.reasons))),
            "notes": tuple(dict.fromkeys(map(reason, document.notes))),
            "gates": tuple(map(gate, document.gates)),
            "builds": tuple(one.model_copy(update={"message": ""}) for one in document.builds),
            "probe": (),
        }
    )
