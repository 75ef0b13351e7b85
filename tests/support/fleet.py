"""A fleet of real processes: web, scheduler and workers, each worker with a home of its own."""

import os
import signal
from contextlib import suppress

import httpx

from tests.support.forked import fork, preload, run_forked
from tests.support.project import NAME, environment, wait_for
from tests.support.servers import free_port
from tests.support.service import SECRET, Service

preload(
    "kombu.transport.redis",
    "psycopg",
    "s3fs",
    "sqlalchemy.dialects.postgresql",
    "stackqual.web.app",
    "stackqual_workers.fleet",
)

WORKER_ROLE = "workers"


class Process:
    """One command, which may be started again and again. Its log keeps every run."""

    def __init__(self, fleet, name, arguments, env, ready):
        self.name, self.arguments, self.env = name, arguments, env
        self.log = fleet.folder / f"{name}.log"
        self.log.touch()
        self._folder, self._ready = fleet.folder, ready
        self._process, self._offset = None, 0

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.is_alive()

    @property
    def said(self):
        """Since it was last started."""
        return self.log.read_bytes()[self._offset :].decode(errors="replace")

    @property
    def is_ready(self):
        return self._ready in self.said

    def start(self, wait=True):
        assert not self.running
        self._offset = self.log.stat().st_size
        streams = [os.devnull, self.log, self.log]
        self._process = fork(self.arguments, self._folder, self.env, streams)
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        wait_for(lambda: self.is_ready or not self.running)
        assert self.running, self.said
        return self

    def signal(self, number):
        if self.running:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self, seconds=90):
        """Its exit code."""
        self._process.join(seconds)
        assert not self.running, f"{self.name} did not end:\n{self.said}"
        return self._process.exitcode

    def stop(self):
        self.resume()
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()

    def pause(self):
        self.signal(signal.SIGSTOP)

    def resume(self):
        self.signal(signal.SIGCONT)

    def restart(self, wait=True):
        self.kill()
        return self.start(wait)


class Fleet(Service):
    """``with Fleet(project, postgres, redis) as fleet`` runs one web process and one scheduler.

    Add to them with ``add_worker``, ``add_web`` and ``add_scheduler``. Blobs go to ``s3`` if it is
    given, and else to a folder. Keywords are settings, as in ``lease_seconds=3``. ``deliver``,
    ``announce``, ``document`` and ``verdict`` go through ``http``, the first web process.
    """

    def __init__(self, project, postgres, redis, s3=None, **settings):
        super().__init__(project)
        self.folder = project.home.with_name("fleet")
        self.folder.mkdir()
        self.database_url = postgres.new_database()
        self.shared = {
            "STACKQUAL_DATABASE_URL": self.database_url,
            "STACKQUAL_BROKER_URL": redis.url,
            "STACKQUAL_BLOB_URL": s3.new_bucket() if s3 else str(self.folder / "blobs"),
            **(s3.env if s3 else {}),
            **_variables(settings),
        }
        self.env = environment(project.home, **project.env | self.shared)
        self.env["STACKQUAL_WORKER_PASSWORD"] = "not a real password"
        self.webs, self.schedulers, self.workers = [], [], []

    def __enter__(self):
        try:
            self.run("migrate", "--worker-role", WORKER_ROLE)
            self.add_web(wait=False)
            self.add_scheduler(wait=False)
            self.url, self.http = self.web.url, self.web.http
            self.run("repo", "add", NAME, "--url", self.project.path)
            self.worker_token = self.run("token", "create", "fleet", "--role", "worker").strip()
            for process in self.processes:
                process.wait_until_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        if exception[0] is None:
            self.check_logs()

    @property
    def web(self):
        return self.webs[0]

    @property
    def scheduler(self):
        return self.schedulers[0]

    @property
    def processes(self):
        return [*self.workers, *self.schedulers, *self.webs]

    def add_web(self, wait=True):
        """It has ``url`` and ``http``, which stay good when it is started again."""
        port = free_port()
        web = self._add(self.webs, "web", ["serve", "--port", port], self.env, "Serving", False)
        web.url = f"http://127.0.0.1:{port}"
        web.http = httpx.Client(base_url=web.url, trust_env=False, timeout=30)
        return web.wait_until_ready() if wait else web

    def add_scheduler(self, wait=True):
        return self._add(
            self.schedulers, "scheduler", ["scheduler"], self.env, "The scheduler", wait
        )

    def add_worker(self, *labels, slots=2, wait=True, env=None, **settings):
        """It has ``home``. ``env`` holds further variables."""
        home = self.folder / f"worker{len(self.workers)}"
        # Every test of a fleet thus shows that the role's few rights are enough.
        database = self.database_url.replace("//postgres@", f"//{WORKER_ROLE}@")
        own = _variables(
            {"url": self.url, "token": self.worker_token, "database_url": database, **settings}
        )
        arguments = ["worker", "--slots", slots, *(f"--label={label}" for label in labels)]
        variables = environment(home, **self.shared | own | (env or {}))
        worker = self._add(self.workers, "worker", arguments, variables, "is ready", wait)
        worker.home = home
        return worker

    def run(self, *arguments):
        """What a command prints, on the service's machine."""
        done = run_forked(arguments, self.folder, self.env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def token(self, role):
        made = self.run("token", "create", f"a {role}", "--role", role)
        return {"Authorization": f"Bearer {made.strip()}"}

    def verdict(self, number):
        """It fails as soon as a process breaks, rather than wait in vain."""
        wait_for(lambda: self.check_logs() or self.document(number)["stack_verdict"])
        return super().verdict(number)

    def check_logs(self):
        for process in self.processes:
            said = process.log.read_text(errors="replace")
            assert "Traceback" not in said, f"{process.name}:\n{said[:8000]}"
            assert self.worker_token not in said
            assert SECRET not in said

    def stop(self):
        for process in self.processes:
            process.kill()
        for web in self.webs:
            web.http.close()

    def _add(self, kind, name, arguments, env, ready, wait):
        process = Process(self, f"{name}{len(kind)}", arguments, env, ready)
        kind.append(process.start(wait=False))
        return process.wait_until_ready() if wait else process


def _variables(settings):
    return {f"STACKQUAL_{name.upper()}": str(value) for name, value in settings.items()}
