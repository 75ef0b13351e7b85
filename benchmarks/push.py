"""The cost of one push to the bottom of a stack of five, as the other open pulls grow in number.

Every pull arrives as a webhook payload, through the service's intake and refresh. No gate runs.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

from measure import cpu_of, git, print_table
from sqlalchemy import event, func, select

from stackqual.admin.repositories import register
from stackqual.db.tables import PullRow, QualificationRow
from stackqual.github.context import ServiceContext
from stackqual.github.intake import Delivery, accept, process_backlog
from stackqual.qualifications.refresh import refresh, repositories_to_refresh
from stackqual.settings import Settings

NAME = "bench/widgets"
STACK = 5
POLICY = '[gates.unit]\nkind = "command"\nrun = "true"\n'


class Forge:
    """A repository, and the payloads that GitHub would send about it."""

    def __init__(self, path: Path) -> None:
        self.path, self.clock = path, 1_700_000_000
        git(path.parent, "init", "--quiet", "--bare", "--initial-branch=main", path)
        self._import([self._commit("refs/heads/main", None, "stackqual.toml", POLICY)])

    def push(self, numbers: range) -> list[Delivery]:
        """Open or force-push the pulls. Each is one commit that adds a file."""
        commits = []
        for n in numbers:
            parent = f"refs/pull/{n - 1}/head" if 1 < n <= STACK else "refs/heads/main"
            commits.append(self._commit(f"refs/pull/{n}/head", parent, f"f{n}", f"{self.clock}\n"))
        self._import(commits)
        heads = git(self.path, "rev-parse", *(f"refs/pull/{n}/head" for n in numbers)).split()
        # A forge keeps its refs packed, and its own cost is not the subject here.
        git(self.path, "pack-refs", "--all")
        return [self._delivery(n, head) for n, head in zip(numbers, heads, strict=True)]

    def _commit(self, ref: str, parent: str | None, path: str, text: str) -> str:
        self.clock += 1
        header = f"commit {ref}\ncommitter Dev <dev@example.com> {self.clock} +0000\ndata 4\nWork\n"
        start = f"from {parent}\n" if parent else ""
        return f"{header}{start}M 100644 inline {path}\ndata {len(text)}\n{text}\n"

    def _import(self, commits: list[str]) -> None:
        git(self.path, "fast-import", "--quiet", "--force", stdin="".join(commits))

    def _delivery(self, number: int, head: str) -> Delivery:
        repository = {"full_name": NAME}
        pull = {
            "number": number,
            "updated_at": self.clock,
            "base": {"ref": f"pr{number - 1}" if 1 < number <= STACK else "main"},
            "head": {"ref": f"pr{number}", "sha": head, "repo": repository},
        }
        body = json.dumps({"repository": repository, "pull_request": pull})
        return Delivery(head, "pull_request", body.encode())


class Bench:
    def __init__(self, context: ServiceContext, forge: Forge) -> None:
        self.context, self.forge, self.open = context, forge, 0
        self.counts: Counter[str] = Counter()
        register(context, NAME, str(forge.path))
        sys.addaudithook(self._count_process)
        event.listen(context.database.engine, "before_cursor_execute", self._count_statement)

    def grow(self, pulls: int) -> None:
        deliveries = self.forge.push(range(self.open + 1, pulls + 1))
        # One fetch for them all only shortens the setting up.
        heads = [delivery.guid for delivery in deliveries if delivery.guid]
        self.context.mirror(NAME).fetch_commits(str(self.forge.path), heads)
        self._handle(deliveries)
        self.open = pulls

    def row(self, label: str, rounds: int) -> list[str]:
        """The median of each measure."""
        columns = zip(*(self._push() for _ in range(rounds)), strict=True)
        total, own, *counts = map(median, columns)
        return [label, f"{total:.2f}", f"{own:.2f}", *(f"{count:g}" for count in counts)]

    def _push(self) -> tuple[float, ...]:
        deliveries, before = self.forge.push(range(1, 2)), self._qualifications()
        self.counts.clear()
        start = time.process_time()
        total, _ = cpu_of(lambda: self._handle(deliveries))
        own = time.process_time() - start
        processes, statements = self.counts["process"], self.counts["statement"]
        return total, own, processes, statements, self._qualifications() - before

    def _handle(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            accept(self.context, delivery)
        process_backlog(self.context)
        while self._is_due():
            refresh(self.context)

    def _is_due(self) -> bool:
        with self.context.database.read() as session:
            return bool(repositories_to_refresh(session))

    def _qualifications(self) -> int:
        with self.context.database.read() as session:
            if problem := session.scalar(select(func.max(PullRow.problem))):
                sys.exit(f"A pull could not be refreshed: {problem}")
            return session.scalars(select(func.count(QualificationRow.id))).one()

    def _count_process(self, name: str, _arguments: object) -> None:
        if name == "subprocess.Popen":
            self.counts["process"] += 1

    def _count_statement(self, *_arguments: object) -> None:
        self.counts["statement"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[200, 2000], help="open pulls")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    options = parser.parse_args()
    if min(options.sizes) < STACK:
        parser.error(f"the stack alone has {STACK} pulls")
    rows = [["open pulls", "CPU s", "less git", "git processes", "SQL statements", "requalified"]]
    with (
        tempfile.TemporaryDirectory() as scratch,
        ServiceContext(Settings(home=Path(scratch, "home"))) as context,
    ):
        bench = Bench(context, Forge(Path(scratch, "forge.git")))
        for size in sorted(set(options.sizes)):
            bench.grow(size)
            rows.append(bench.row(f"{size:,}", options.rounds))
    print_table(rows)


if __name__ == "__main__":
    main()
