"""Delivers a webhook in this process, on either kind of database."""

from sqlalchemy import select

from stackqual.db.tables import DeliveryRow
from stackqual.github import intake


def receive(context, delivery):
    """Accepts a delivery, processes it as the INTAKE task would, and returns its outcome."""
    if (outcome := intake.accept(context, delivery)) != "stored":
        return outcome
    intake.process_backlog(context)
    query = select(DeliveryRow.outcome).filter_by(guid=delivery.guid, event=delivery.event)
    with context.database.read() as session:
        outcome = session.scalars(query.order_by(DeliveryRow.id.desc()).limit(1)).one()
    assert not outcome.startswith("failed"), outcome
    return outcome
