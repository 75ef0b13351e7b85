"""Which blobs no record names. Any digest in a record counts, whichever field it is in."""

import json
import re
from collections.abc import Collection, Iterator, Mapping

from sqlalchemy import Text, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.services.context import Context
from stackqual.store.tables import ItemRow, JobRow, ObservationRow, QualificationRow, VerdictRow
from stackqual.store.tables.references import ReferenceRow

_DIGEST = re.compile(r"[0-9a-f]{64}")
_INDEXES = ("items", "artifacts")
"""A corpus's listing and a build's manifest: the blobs that name other blobs."""
_AROUND = re.compile(r'"around":\[[^\]]*')
"""In a listing, the blobs that list an item's neighbours."""
_STREAMED = {"yield_per": 1000}


def unnamed(
    context: Context,
    digests: set[str],
    qualifications: Collection[int],
    items: Mapping[str, Collection[str]],
) -> set[str]:
    """For a dry run, those qualifications and those items of recipes are taken to be gone."""
    left, indexes = set(digests), set[str]()
    with context.database.read(patient=True) as session:
        for text in _records(session, qualifications):
            left.difference_update(_DIGEST.findall(text))
        row = ObservationRow
        query = select(row.recipe, row.item, row.observation).execution_options(**_STREAMED)
        for recipe, item, content in session.execute(query):
            if item not in items.get(recipe, ()):
                left.difference_update(_DIGEST.findall(text := content.decode()))
                if any(f'"{name}"' in text for name in _INDEXES):
                    blobs = json.loads(text).get("blobs", {})
                    indexes.update(blobs[name] for name in _INDEXES if name in blobs)
    neighbours = set[str]()
    for text in _texts(context, indexes if left else ()):
        left.difference_update(_DIGEST.findall(text))
        neighbours.update(_DIGEST.findall("".join(_AROUND.findall(text))))
    for text in _texts(context, neighbours if left else ()):
        left.difference_update(_DIGEST.findall(text))
    return left


def _texts(context: Context, blobs: Collection[str]) -> Iterator[str]:
    for path in filter(None, map(context.blobs.find, blobs)):
        yield path.read_text("utf-8", "replace")


def _records(session: Session, gone: Collection[int]) -> Iterator[str]:
    for owner, record in (
        (QualificationRow.id, QualificationRow.judgement),
        (VerdictRow.qualification_id, VerdictRow.judgement),
        (ItemRow.qualification_id, ItemRow.report),
    ):
        query = select(owner, type_coerce(record, Text)).execution_options(**_STREAMED)
        yield from (text for id, text in session.execute(query) if id not in gone)
    for other in (ReferenceRow.document, JobRow.spec):
        yield from session.scalars(select(type_coerce(other, Text)).execution_options(yield_per=20))
