"""One round of reconciliation: finds what differs from GitHub, and has it read."""

from datetime import datetime, timedelta
from itertools import islice, takewhile

from sqlalchemy import select

from stackqual.github.payloads import IssueComment, PullRequest
from stackqual.services.events import authors
from stackqual.services.events.reading import Reader
from stackqual.services.events.seeking import Seeker
from stackqual.services.stacks import merge_groups
from stackqual.store import polls, repositories
from stackqual.store.columns import now
from stackqual.store.tables import CommentRow, PullRow, TargetRow
from stackqual.store.tables.intake import PollRow

OVERLAP = timedelta(minutes=1)
"""A change may show in a listing later than its time says."""
BATCH = 25
RECENTLY_CLOSED = 100
REREAD = 20
SOUGHT, SOUGHT_AT_IMPORT = 20, 1000
_NEWEST_FIRST = {"sort": "updated", "direction": "desc"}


def doubted(reader: Reader) -> set[int]:
    return {number for number, read in reader.before.items() if read.heard > read.answered}


def look(reader: Reader) -> None:
    """Only the pulls that deliveries spoke of."""
    _store(Seeker(reader, {}, SOUGHT), doubted(reader))


def read_everything(reader: Reader, poll: PollRow) -> None:
    repository, database = reader.repository, reader.context.database
    _read_refs(reader)
    closed, closed_since = _closed(reader, poll)
    # Oldest first, so that a new pull changes the last page alone and the others cost nothing.
    listing = reader.listed("pulls", state="open", sort="created", direction="asc")
    listed = {sent.number: sent for sent in map(PullRequest.model_validate, listing)}
    listed = {sent.number: sent for sent in closed} | listed
    with database.read() as session:
        rows = session.scalars(
            select(PullRow.pull).filter_by(repository_id=repository.id, state="open")
        )
        stored = {pull.number: pull for pull in rows if pull.number}
    # One that is missing may only have slipped between two pages, so it is asked for by number.
    wanted = doubted(reader) | (stored.keys() - listed.keys())
    for number, sent in listed.items():
        pull, had = sent.as_pull(repository.name), stored.get(number)
        if had:
            told = {"native_stack": sent.stack and sent.stack.as_native()}
            kept = {"comments": had.comments, "native_stack": had.native_stack}
            said = told if "stack" in sent.model_fields_set else {}
            same = had == pull.succeeding(had).model_copy(update=kept | said)
        else:
            same = pull.state != "open"
        if not same or sent.updated_at != reader.version(number):
            wanted.add(number)
    commented, comments_since = _commented(reader, poll)
    wanted |= commented & (stored.keys() | listed.keys())
    # No listing shows a deleted comment, so the pulls whose comments count take turns.
    counting = [n for n, pull in stored.items() if pull.comments and n not in wanted]
    read_at = {n: read.read_at for n, read in reader.before.items() if read.read_at}
    wanted.update(sorted(counting, key=lambda n: read_at.get(n, repository.added_at))[:REREAD])

    seeker = Seeker(reader, listed, SOUGHT if poll.finished_at else SOUGHT_AT_IMPORT)
    _store(seeker, wanted & {sent.number for sent in closed})
    _store(seeker, wanted)
    seeker.store((), seeker.linked())
    authors.follow_access(reader.context, repository, (poll.finished_at or now()) - OVERLAP)
    with database.write() as session:
        row = polls.of(session, repository.id)
        row.closed_since, row.comments_since = closed_since, comments_since


def _store(seeker: Seeker, numbers: set[int]) -> None:
    """In batches, so that an import which meets the rate limit keeps what it has."""
    ordered = sorted(numbers)
    for start in range(0, len(ordered), BATCH):
        seeker.store(ordered[start : start + BATCH])


def _closed(reader: Reader, poll: PollRow) -> tuple[list[PullRequest], datetime]:
    since = poll.closed_since or reader.repository.added_at
    listing = map(
        PullRequest.model_validate, reader.listed("pulls", state="closed", **_NEWEST_FIRST)
    )
    # A branch may still carry a parent that was squashed before the import.
    first = list(islice(listing, RECENTLY_CLOSED)) if poll.closed_since is None else []
    found = [sent for sent in first if sent.merged_at or sent.updated_at >= since - OVERLAP]
    if not first or first[-1].updated_at >= since - OVERLAP:
        found += takewhile(lambda sent: sent.updated_at >= since - OVERLAP, listing)
    return found, max([since, *(sent.updated_at for sent in found)])


def _commented(reader: Reader, poll: PollRow) -> tuple[set[int], datetime]:
    """The pulls and issues that have a comment other than the stored one."""
    since = poll.comments_since or reader.repository.added_at
    start = f"{since - OVERLAP:%Y-%m-%dT%H:%M:%SZ}"
    listing = reader.listed("issues/comments", since=start, **_NEWEST_FIRST)
    found, numbers = list(map(IssueComment.model_validate, listing)), set()
    with reader.context.database.read() as session:
        for sent in found:
            number = int(sent.issue_url.rpartition("/")[2])
            row = session.get(CommentRow, (reader.repository.id, number, sent.id))
            if row is None or row.comment not in (None, sent.as_comment()):
                numbers.add(number)
    return numbers, max([since, *(sent.updated_at for sent in found if sent.updated_at)])


def _read_refs(reader: Reader) -> None:
    repository, database = reader.repository, reader.context.database
    with database.read() as session:
        query = select(TargetRow).filter_by(repository_id=repository.id, pushes=0)
        targets = {target.branch: target.commit for target in session.scalars(query)}
        groups = [row.pull for row in merge_groups.open_groups(session, repository)]
    moved = []
    for branch, commit in targets.items():
        ref = reader.find(f"git/ref/heads/{branch.replace('%', '%25')}")
        if not ref or ref["object"]["sha"] != commit:
            moved.append(branch)
    refs = reader.listed(f"git/matching-refs/heads/{merge_groups.PREFIX.rstrip('/')}")
    queued = {ref["ref"].removeprefix("refs/heads/"): ref["object"]["sha"] for ref in refs}
    with database.write() as session:
        for branch in moved:
            # The tip may have moved again, so only a fetch sets it.
            if target := repositories.target(session, repository.id, branch):
                repositories.note_push(target)
        for group in groups:
            if queued.get(branch := group.head_branch) != group.head:
                base = group.base_branch
                merge_groups.record(session, repository, branch, group.head, base, gone=True)
        for branch, head in queued.items():
            base = branch.removeprefix(merge_groups.PREFIX).rpartition("/")[0]
            if base and branch.startswith(merge_groups.PREFIX):
                merge_groups.record(session, repository, branch, head, base, gone=False, read=True)
