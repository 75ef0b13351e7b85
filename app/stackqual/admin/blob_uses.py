"""Finds what the database's records use each blob for.

A blob's digest may be in any field of a record, so records are searched as text. A digest counts as
an output only in a run's ``blobs``, where a pull's code cannot put one.
"""

import json
import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from sqlalchemy import Text, select, type_coerce
from sqlalchemy.orm import Session

from stackqual.context import Context
from stackqual.db.blobs import DIGEST
from stackqual.db.tables import (
    ItemRow,
    JobRow,
    ObservationRow,
    QualificationRow,
    ReferenceResultsRow,
    ReferenceRow,
    VerdictRow,
)

_INDEXES = ("items", "artifacts")
"""The blobs that refer to other blobs: a corpus's listing and a build's manifest."""
_NEIGHBOURS = re.compile(r'"around":\[[^\]]*')
"""Matches the part of a listing that names the blobs which list an item's neighbours."""
_BLOBS_OF_RUN = re.compile(r'"blobs":\{[^}]*')
_OUTPUT = re.compile(r'"(?:output|masked|program|[0-9a-f]{64})":"[0-9a-f]{64}"')
"""Matches a form of an output. The run that compares outputs names each program by its output."""
_STREAMED = {"yield_per": 1000}


@dataclass
class IgnoredRecords:
    """The records that a dry run treats as removed."""

    qualifications: Collection[int] = ()
    recipes: set[str] = field(default_factory=set)
    items: dict[str, set[str]] = field(default_factory=dict)
    """The keys of tasks, by recipe."""


@dataclass(frozen=True)
class SpareBlobs:
    unused: set[str]
    """The blobs that no record names."""
    outputs: set[str]
    """The blobs that are only outputs, which a worker can make again.

    Release 0.1.0 stored most outputs under the run's own ``output`` digest, so those are not here.
    """


def split_outputs(record: str) -> tuple[list[str], str]:
    """Returns the digests that a record's JSON names as outputs, and the JSON without them."""
    outputs: list[str] = []

    def take(blobs: re.Match[str]) -> str:
        outputs.extend(DIGEST.findall("".join(_OUTPUT.findall(blobs[0]))))
        return _OUTPUT.sub("", blobs[0])

    return outputs, _BLOBS_OF_RUN.sub(take, record)


def spare_blobs(context: Context, digests: Collection[str], ignored: IgnoredRecords) -> SpareBlobs:
    """Returns those of ``digests`` that no verdict, log or corpus needs."""
    left, outputs, indexes = set(digests), set[str](), set[str]()

    def note(record: str) -> None:
        named, rest = split_outputs(record)
        outputs.update(left.intersection(named))
        left.difference_update(DIGEST.findall(rest))

    with context.database.read(patient=True) as session:
        for text in _record_texts(session, ignored.qualifications):
            note(text)
        row = ObservationRow
        query = select(row.recipe, row.item, row.observation).execution_options(**_STREAMED)
        for recipe, item, content in session.execute(query):
            if recipe not in ignored.recipes and item not in ignored.items.get(recipe, ()):
                note(text := content.decode())
                if any(f'"{name}"' in text for name in _INDEXES):
                    blobs = json.loads(text).get("blobs", {})
                    indexes.update(blobs[name] for name in _INDEXES if name in blobs)
    neighbours = set[str]()
    for text in _blob_texts(context, indexes if left else ()):
        left.difference_update(DIGEST.findall(text))
        neighbours.update(DIGEST.findall("".join(_NEIGHBOURS.findall(text))))
    for text in _blob_texts(context, neighbours if left else ()):
        left.difference_update(DIGEST.findall(text))
    return SpareBlobs(left - outputs, left & outputs)


def frozen_outputs(session: Session) -> set[str]:
    """Returns the digests that the item results of frozen references name."""
    sheets = session.scalars(select(ReferenceResultsRow.sheet).execution_options(yield_per=1))
    return {blob for sheet in sheets for blob in DIGEST.findall(zlib.decompress(sheet).decode())}


def _blob_texts(context: Context, blobs: Collection[str]) -> Iterator[str]:
    for path in filter(None, map(context.blobs.find, blobs)):
        yield path.read_text("utf-8", "replace")


def _record_texts(session: Session, ignored: Collection[int]) -> Iterator[str]:
    for owner, record in (
        (QualificationRow.id, QualificationRow.judgement),
        (VerdictRow.qualification_id, VerdictRow.judgement),
        (ItemRow.qualification_id, ItemRow.report),
    ):
        query = select(owner, type_coerce(record, Text)).execution_options(**_STREAMED)
        yield from (text for id, text in session.execute(query) if id not in ignored)
    for other in (ReferenceRow.document, JobRow.spec):
        yield from session.scalars(select(type_coerce(other, Text)).execution_options(yield_per=20))
