"""The status route and the webhook's acknowledgement, beside bare FastAPI routes, on PostgreSQL.

Exits 1 if an answer is wrong or a target is missed.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

sys.path.append(str(Path(__file__).parents[1]))

from history import fill, push_payload, standing
from large import REPO
from load import Load, Server, load, request
from measure import print_table
from sqlalchemy import func, select

from stackqual.admin.access import create_token
from stackqual.core.roles import Role
from stackqual.db.tables import BacklogRow, DeliveryRow
from stackqual.github import intake
from stackqual.github.context import ServiceContext
from stackqual.github.payloads import signature
from stackqual.settings import Settings
from tests.support.servers import Postgres, Redis, free_port

SECRET = "not a real secret"
LEAST_SHARE, MOST_GROWTH = 1 / 3, 1.5
Exchange = tuple[bytes, int, dict[str, Any]]
"""A request, its status, and what its answer must hold."""
Route = Callable[[], Exchange]


class Site:
    """A database of some size, and a fleet's web process on it."""

    def __init__(self, stack: ExitStack, url: str, broker: str, pulls: int, results: int) -> None:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        self.url, self.delivered = url, 0
        self.context = stack.enter_context(ServiceContext(Settings(home=home, database_url=url)))
        fill(self.context, pulls, results)
        self.bearer = {"Authorization": f"Bearer {create_token(self.context, 'ci', Role.VIEWER)}"}
        self._numbers = itertools.cycle(random.Random(0).sample(range(1, pulls + 1), pulls))
        self._serials = itertools.count(1)
        given = {"HOME": home, "DATABASE_URL": url, "BROKER_URL": broker, "WEBHOOK_SECRET": SECRET}
        given["BLOB_URL"] = f"{home}/blobs"
        env = {f"STACKQUAL_{name}": value for name, value in given.items()}
        self.server = stack.enter_context(running(["-m", "stackqual", "serve", "--port"], env))

    def status(self, headers: dict[str, str]) -> Exchange:
        number = next(self._numbers)
        path = f"/api/v1/repos/{REPO}/pulls/{number}/qualification"
        return request(path, headers), 200, standing(number)

    def bare_read(self) -> Exchange:
        number = next(self._numbers)
        return request(f"/pulls/{number}", {}), 200, {"key": f"#{number}", "state": "open"}

    def webhook(self) -> Exchange:
        self.delivered += 1
        return self.bare_insert()

    def bare_insert(self) -> Exchange:
        serial = next(self._serials)
        body = push_payload(next(self._numbers), serial)
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": "pull_request",
            "X-GitHub-Delivery": f"{serial:036x}",
            "X-Hub-Signature-256": signature(SECRET, body),
        }
        return request("/webhooks/github", headers, body), 202, {"outcome": "stored"}

    def record(self, count: int) -> float:
        """Check that every delivery was stored, record the first ones, and give the rate."""
        with self.context.database.read() as session:
            if session.scalar(select(func.count(BacklogRow.id))) != self.delivered:
                sys.exit("The backlog does not hold exactly the acknowledged deliveries.")
        start = time.perf_counter()
        while not intake.process_batch(self.context, count):
            pass
        seconds = time.perf_counter() - start
        with self.context.database.read() as session:
            if session.scalars(select(DeliveryRow.outcome)).all() != ["recorded"] * count:
                sys.exit("A stored delivery could not be recorded.")
        return count / seconds


@contextmanager
def running(arguments: list[str], env: dict[str, str]) -> Iterator[Server]:
    """A Python server that takes its port as its last argument."""
    port = free_port()
    inherited = {name: value for name, value in os.environ.items() if "STACKQUAL" not in name}
    command = [sys.executable, *arguments, str(port)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=inherited | env, stdout=log, stderr=log) as process,
    ):
        server = Server(port, process.pid)
        try:
            while not _answers(server):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"A server did not start:\n{log.read()}")
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()


def _answers(server: Server) -> bool:
    try:
        load(server, [request("/healthz", {})], 1)
    except ConnectionError:
        return False
    return True


def checked(server: Server, route: Route, count: int, connections: int) -> Load:
    exchanges = [route() for _ in range(count)]
    done = load(server, [sent for sent, _, _ in exchanges], connections)
    for (sent, status, wanted), answer in zip(exchanges, done.answers, strict=True):
        found = json.loads(answer.body) if answer.status == status else {}
        if any(found.get(name) != value for name, value in wanted.items()):
            line = sent.partition(b"\r")[0].decode()
            sys.exit(f"{line} should give {wanted}, not {answer.status} {answer.body[:300]!r}")
    return done


class Comparison:
    """Each round measures every server, so that a change in the machine's speed affects all."""

    def __init__(self, options: argparse.Namespace, bare: Server, small: Site, large: Site) -> None:
        self.options, self.bare, self.small, self.large = options, bare, small, large
        self.throughput = [["requests a second", "median", "range", "server CPU ms", "of bare"]]
        self.latency = [["latency, ms", "a tenth", "p99", "full size", "p99", "growth"]]
        self.missed: list[str] = []

    def run(self, peer: str, bare: Route, routes: dict[str, Callable[[Site], Exchange]]) -> None:
        options, large = self.options, self.large
        busy = {peer: (self.bare, bare)}
        busy |= {name: (large.server, partial(route, large)) for name, route in routes.items()}
        loads: dict[str, list[Load]] = defaultdict(list)
        times: dict[tuple[str, Site], list[float]] = defaultdict(list)
        for round_number in range(options.rounds + 1):  # The first only warms up.
            for name, (server, exchange) in busy.items():
                count = options.requests if round_number else options.requests // 4
                done = checked(server, exchange, count, options.connections)
                loads[name] += [done] if round_number else []
            for (name, route), site in itertools.product(routes.items(), (self.small, large)):
                done = checked(site.server, partial(route, site), options.requests // 8, 1)
                times[name, site] += [1000 * one.seconds for one in done.answers if round_number]
        for name in busy:
            self._add_throughput(name, loads[name], loads[peer])
        for name in routes:
            self._add_latency(name, times[name, self.small], times[name, large])

    def _add_throughput(self, name: str, loads: list[Load], peer: list[Load]) -> None:
        rates = [len(one.answers) / one.seconds for one in loads]
        cpu = 1000 * median(one.server_cpu / len(one.answers) for one in loads)
        share = median(bare.seconds / one.seconds for one, bare in zip(loads, peer, strict=True))
        spread = f"{min(rates):,.0f}-{max(rates):,.0f}"
        self.throughput.append(
            [name, f"{median(rates):,.0f}", spread, f"{cpu:.2f}", f"{share:.2f}"]
        )
        if share < LEAST_SHARE:
            self.missed.append(f"{name} has {share:.2f} of the bare throughput, not a third.")

    def _add_latency(self, name: str, small: list[float], large: list[float]) -> None:
        growth = median(large) / median(small)
        cells = [x for one in (small, large) for x in (median(one), quantiles(one, n=100)[-1])]
        self.latency.append([name, *(f"{cell:.2f}" for cell in (*cells, growth))])
        if growth > MOST_GROWTH:
            self.missed.append(f"{name} takes {growth:.2f} times as long at full size, not 1.5.")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default, meaning in (
        ("pulls", 10_000, "at full size"),
        ("results", 5_000_000, "item results at full size"),
        ("rounds", 5, "of each measurement"),
        ("requests", 1000, "to a route in a round"),
        ("connections", 8, "while throughput is measured"),
    ):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} ({default:,})")
    options = parser.parse_args()
    if min(options.pulls, options.requests) < 20 or min(options.rounds, options.connections) < 1:
        parser.error("it needs 20 pulls, 20 requests, a round and a connection")
    return options


def main() -> None:
    options, start = _options(), time.monotonic()
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(Postgres(fsync=True)), stack.enter_context(Redis())
        sizes = [(options.pulls // part, options.results // part) for part in (10, 1)]
        small, large = (Site(stack, postgres.new_database(), redis.url, *size) for size in sizes)
        peer = [str(Path(__file__).with_name("bare.py")), large.url]
        comparison = Comparison(options, stack.enter_context(running(peer, {})), small, large)
        print(f"{options.pulls:,} pulls and {options.results:,} item results, and a tenth of that,")
        print(f"were set up in {time.monotonic() - start:.0f} s.\n", flush=True)
        # Reads come first: a reader would record the deliveries, which outdate every verdict.
        reads = {
            "Status": lambda site: site.status({}),
            "Status, with a token": lambda site: site.status(site.bearer),
        }
        comparison.run("Bare keyed read", large.bare_read, reads)
        comparison.run("Bare insert", large.bare_insert, {"Webhook": Site.webhook})
        rates = [site.record(options.requests // 8) for site in (small, large)]
    print_table(comparison.throughput)
    print()
    print_table(comparison.latency)
    print("\nDeliveries recorded a second: {:.0f} at a tenth, {:.0f} at full size.".format(*rates))
    if comparison.missed:
        sys.exit("\n".join(f"MISSED: {line}" for line in comparison.missed))


if __name__ == "__main__":
    main()
