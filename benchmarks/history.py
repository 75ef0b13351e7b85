"""A PostgreSQL database with a long history, and the deliveries that would add to it."""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from large import POLICY, REPO, judgement_of, sha, stack_of
from pydantic import TypeAdapter
from sqlalchemy import insert, text

from stackqual.core.facts import Inputs, PolicyFile, Requests
from stackqual.core.observations import Observation, Status
from stackqual.core.pulls import Pull
from stackqual.db import repositories
from stackqual.db.qualifications import SERVICE
from stackqual.db.tables import Base, DecisionRow, LinkRow, PullRow, QualificationRow, RevisionRow
from stackqual.github.context import ServiceContext

DEPTH = 5
_BODY = "What it changes, and why. " * 40
_ITEMS = 2685
_OBSERVATIONS = text(
    "INSERT INTO observations (recipe, item, attempt, observation)"
    " SELECT int8send(n / :items) || :padding, int8send(n % :items) || :padding, 1, :observation"
    " FROM (SELECT generate_series(0, CAST(:count AS bigint) - 1) AS n) AS series"
)
Rows = dict[type[Base], list[dict[str, Any]]]


def fill(context: ServiceContext, pulls: int, results: int) -> None:
    """Stacks of five. One pull in seven fails, one in three was revised, one in four approved."""
    with ThreadPoolExecutor() as pool:
        observing = pool.submit(_observe, context, results)
        with context.database.write(patient=True) as session:
            row = repositories.save(session, REPO, local=False, url="", default_branch="main")
            repositories.set_target(session, row.id, "main", sha("base"))
            for start in range(1, pulls + 1, 500):
                rows: Rows = defaultdict(list)
                for number in range(start, min(start + 500, pulls + 1)):
                    _add_pull(rows, row.id, number)
                for table, values in rows.items():
                    session.execute(insert(table), values)
            session.execute(text(f"SELECT setval(pg_get_serial_sequence('pulls', 'id'), {pulls})"))
        observing.result()
    with context.database.engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        for upkeep in ("VACUUM ANALYZE", "CHECKPOINT"):  # or they would run while it is measured
            connection.execute(text(upkeep))


def standing(number: int) -> dict[str, Any]:
    """What the pull's document must say."""
    chain = range(_bottom(number), number + 1)
    return {
        "number": number,
        "head": sha(number),
        "verdict": "pass" if number % 7 else "fail",
        "stack_verdict": "pass" if all(n % 7 for n in chain) else "fail",
        "ready": len(chain) == 1 and number % 7 > 0,
        "approvals": {"required": 0, "by": [] if number % 4 else ["reviewer"]},
    }


def push_payload(number: int, serial: int) -> bytes:
    """A ``synchronize`` event, padded to GitHub's size with links as GitHub's is."""
    api = f"https://api.github.com/repos/{REPO}"
    user = {"login": f"dev-{number % 40}"} | _links("https://api.github.com/users/dev", 16)
    repository = {"full_name": REPO, "private": False, "owner": user} | _links(api, 60)
    pull = {
        "number": number,
        "state": "open",
        "title": _title(number),
        "body": _BODY,
        "user": user,
        "updated_at": 1_800_000_000 + serial,
        "base": {"ref": "main", "sha": sha("base"), "user": user, "repo": repository},
        "head": {"ref": f"topic-{number}", "sha": sha(-serial), "user": user, "repo": repository},
    } | _links(f"{api}/pulls/{number}", 30)
    event = {"action": "synchronize", "before": sha(number), "pull_request": pull}
    return json.dumps(event | {"repository": repository, "sender": user}).encode()


def _observe(context: ServiceContext, count: int) -> None:
    one = Observation(Status.OK, output="5e" * 32, seconds=0.021, peak_memory=10**7)
    observation = TypeAdapter(Observation).dump_json(one, exclude_defaults=True)
    values = {"items": _ITEMS, "count": count, "padding": bytes(24), "observation": observation}
    with context.database.write(write_lock=False, patient=True) as session:
        session.execute(_OBSERVATIONS, values)


def _add_pull(rows: Rows, repository: int, number: int) -> None:
    pull = Pull(
        repo=REPO,
        number=number,
        title=_title(number),
        body=_BODY,
        author=f"dev-{number % 40}",
        base_branch="main",
        head_branch=f"topic-{number}",
        head=sha(number),
    )
    named = {"id": number, "repository_id": repository, "key": pull.key}
    rows[PullRow].append(named | {"state": "open", "head_branch": pull.head_branch, "pull": pull})
    judged, policy = judgement_of(number), PolicyFile(name="stackqual.toml", text=POLICY)
    for head in [pull.head] if number % 3 else [sha(f"earlier {number}"), pull.head]:
        stack = stack_of(pull.model_copy(update={"head": head}), _bottom(number))
        inputs = Inputs(stack=stack, base_tree=sha(0), policy=policy)
        revision = {"pull_id": number, "head": head}
        rows[RevisionRow].append(revision)
        rows[QualificationRow].append(
            revision
            | {"run": SERVICE, "inputs": inputs, "requests": Requests(survey="survey")}
            | {"judgement": judged, "state": judged.state, "verdict": judged.verdict}
            | {"trees": inputs.trees, "dirty": False, "superseded": head != pull.head}
        )
    links = [f"branch:{repository}:main", *(f"pull:{one.pull}" for one in stack.prerequisites)]
    rows[LinkRow] += [{"link": link, "pull_id": number} for link in links]
    if number % 4 == 0:
        approval = {"kind": "approval", "change": stack.change, "made_by": "reviewer"}
        rows[DecisionRow].append(revision | approval)


def _bottom(number: int) -> int:
    return number - (number - 1) % DEPTH


def _title(number: int) -> str:
    return f"Lower the next instruction, part {number}"


def _links(base: str, count: int) -> dict[str, Any]:
    return {f"{sha(n)[:8]}_url": f"{base}/{sha(n)[:8]}" for n in range(count)}
