"""Homes with many pulls, many items, a long log or a wide diff, for pages.py.

Pulls and items are put straight into the database. The diff is of a real repository.
"""

import hashlib
import json
from importlib.resources import files
from pathlib import Path

from measure import git

from stackqual.admin.repositories import register
from stackqual.core.facts import Inputs, PolicyFile, Requests
from stackqual.core.observations import Observation, Status
from stackqual.core.pulls import Pull
from stackqual.core.reasons import Code, Reason
from stackqual.core.reports import GateReport, ItemCost, ItemCounts, ItemReport, Judgement, RunCost
from stackqual.core.stack import Change, ComposedCommit, Layer, Prerequisite, Stack
from stackqual.db import pulls, qualifications, repositories
from stackqual.db.tables import QualificationRow
from stackqual.github.context import ServiceContext
from stackqual.github.intake import Delivery, accept, process_backlog
from stackqual.qualifications import advance
from stackqual.qualifications.refresh import refresh

REPO = "acme/widgets"
POLICY = files("stackqual").joinpath("cli/demo/sample/main/stackqual.toml").read_text()
_LOG_LINE = b"[ 12%] Building CXX object lib/Target/AMDGPU/CMakeFiles/x.dir/y.cpp.o\n"
_ERROR = "src/0.py:12:3: error: no scratch register"


def fill_with_pulls(context: ServiceContext, count: int, depth: int) -> None:
    """The first ``depth`` are one chain and the rest chains of five. One in seven fails."""
    with context.database.write() as session:
        repository = repositories.save(session, REPO, local=False, url="", default_branch="main")
        repositories.set_target(session, repository.id, "main", sha("base"))
        for number in range(1, count + 1):
            bottom = 1 if number <= depth else number - (number - depth - 1) % 5
            pull = Pull(
                repo=REPO,
                number=number,
                title=f"Lower the next instruction, part {number}",
                body="What it changes, and why. " * 40,
                author=f"dev-{number % 40}",
                base_branch="main",
                head_branch=f"topic-{number}",
                head=sha(number),
            )
            row, stack = pulls.save(session, repository.id, None, pull), stack_of(pull, bottom)
            policy = PolicyFile(name="stackqual.toml", text=POLICY)
            inputs, judged = (
                Inputs(stack=stack, base_tree=sha(0), policy=policy),
                judgement_of(number),
            )
            session.add(
                QualificationRow(
                    pull=row,
                    run=qualifications.SERVICE,
                    inputs=inputs,
                    requests=Requests(survey="survey"),
                    judgement=judged,
                    head=pull.head,
                    state=judged.state,
                    verdict=judged.verdict,
                    trees=inputs.trees,
                    dirty=False,
                )
            )
            session.flush()
            pulls.set_links(session, row, stack, ())


def fill_with_items(context: ServiceContext, count: int, log_bytes: int) -> str:
    """Qualification 1 gets regressed items. Gives the last one's log, which errs in its middle."""
    fill_with_pulls(context, 1, 1)
    half = _LOG_LINE * (log_bytes // 2 // len(_LOG_LINE))
    long = context.blobs.put(half + f"{_ERROR}\n".encode() + half)
    short = context.blobs.put(b"$ rewrite in out\nerror: branch out of range\n[exit 1]\n")
    items = []
    for n in range(1, count + 1):
        message, log = (_ERROR, long) if n == count else ("error: branch out of range", short)
        items.append(
            ItemReport(
                path=f"kernels/gemm_{n}.hsaco",
                transition="regressed",
                message=message,
                signature=f"{message} {n % 7}",
                baseline=(Observation(Status.OK, seconds=0.1),) * 2,
                candidate=(Observation(Status.FAILED, message, log=log, seconds=0.1),) * 2,
            )
        )
    failed, counts = judgement_of(7), ItemCounts(total=count, regressed=count)
    gates = (failed.gates[0].model_copy(update={"counts": counts}), *failed.gates[1:])
    judged = failed.model_copy(update={"gates": gates, "items": {"corpus": items}})
    with context.database.write() as session:
        advance.store_judgement(session, session.get_one(QualificationRow, 1), judged)
    return long


def fill_with_diff(context: ServiceContext, folder: Path, count: int, text_lines: int) -> None:
    """Two revisions of pull 1 change every Python file, and every 100,000th line of text.txt."""
    (folder / "src").mkdir(parents=True)
    git(folder, "init", "-qb", "main")
    body = "".join(f"def f{n}(x):\n    return x + {n}  # more\n" for n in range(50))
    text = b"".join(b"%09d %s\n" % (n, b"x" * 39) for n in range(text_lines))
    for version in range(3):
        for n in range(count):
            (folder / f"src/{n}.py").write_text(f"{body}NAME = '{n}, version {version}'\n{body}")
        if version < 2:
            (folder / "text.txt").write_bytes(text)
            text = text.replace(b"00000 x", b"00000 y")
        git(folder, "-c", "core.compression=1", "add", "-A")
        git(folder, "commit", "-qm", f"Version {version}")
        if version == 0:
            register(context, REPO, str(folder))
            git(folder, "checkout", "-qb", "topic")
            continue
        git(folder, "update-ref", "refs/pull/1/head", "HEAD")
        head = {"ref": "topic", "sha": git(folder, "rev-parse", "HEAD")}
        pull = {"number": 1, "title": "Wide", "body": "", "state": "open", "draft": False}
        pull |= {"user": {"login": "dev"}, "updated_at": f"2026-01-0{version}T00:00:00Z"}
        pull |= {"base": {"ref": "main"}, "head": head | {"repo": {"full_name": REPO}}}
        event = {"action": "opened", "repository": {"full_name": REPO}, "pull_request": pull}
        accept(context, Delivery(None, "pull_request", json.dumps(event).encode()))
        process_backlog(context)
        refresh(context)


def sha(name: object) -> str:
    return hashlib.sha1(str(name).encode()).hexdigest()


def stack_of(pull: Pull, bottom: int) -> Stack:
    below = [
        Prerequisite(
            pull=f"{REPO}#{n}",
            head=sha(n),
            source="text",
            merged=False,
            needed_by=(f"{REPO}#{n + 1}",),
        )
        for n in range(bottom, pull.number)
    ]
    return Stack(
        **pull.model_dump(include={"repo", "number", "title", "draft", "head"}),
        pull=pull.name,
        target="main",
        base=sha("base"),
        own_commits=(pull.head,),
        baseline=ComposedCommit(commit=sha("baseline"), tree=sha("before")),
        candidate=ComposedCommit(commit=sha("candidate"), tree=sha("after")),
        changes=[Change(path=f"src/{n}.py", status="modified") for n in range(5)],
        change=sha(pull.name),
        prerequisites=below,
        layers=[Layer(one.pull, one.head, one.head) for one in below],
    )


def judgement_of(number: int) -> Judgement:
    verdict, cost = "pass" if number % 7 else "fail", RunCost(seconds=number / 7, peak_memory=10**7)
    costliest = [
        ItemCost(path=f"kernels/gemm_{n}.hsaco", cell={}, baseline=cost, candidate=cost)
        for n in range(5)
    ]
    gates = [
        GateReport(
            name=name,
            kind="corpus",
            outcome=verdict if name == "corpus" else "pass",
            required=True,
            summary="2,685 items: all the same.",
            counts=ItemCounts(total=2685, same=2685),
            costliest=costliest,
        )
        for name in ("corpus", "rewriter", "numerics", "debug", "release", "sanitized")
    ]
    reason = Reason(code=Code.GATE_FAILED, message=_ERROR, next_step="Fix it.", gate="corpus")
    reasons = [reason] if verdict == "fail" else []
    return Judgement(state="finished", verdict=verdict, reasons=reasons, gates=gates)
