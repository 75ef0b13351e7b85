"""PostgreSQL, Redis and an S3 server of the tests' own, on free loopback ports."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import httpx
import psycopg

from stackqual.db.database import SCHEMA, migrate
from stackqual.db.tables import Base
from tests.support.programs import missing, program
from tests.support.project import wait_for

_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class _Server:
    def __enter__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="stackqual-"))
        self.prepare()
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        self.process = self.spawn()
        wait_for(self._is_up)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def answers(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    def _is_up(self):
        assert self.process.poll() is None, f"{self.process.args} ended"
        try:
            self.answers()
        except (OSError, psycopg.OperationalError):
            return False
        return True


class Postgres(_Server):
    """``restart`` is a crash and its recovery."""

    def __init__(self, *, fsync=False):
        self.fsync, self._spare = fsync, []

    def prepare(self):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        self.bin = found[-1] if found else missing("PostgreSQL", "apt-get install postgresql")
        self.account = {"cwd": self.folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(self.folder, "nobody")
            self.account["user"] = "nobody"
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [self.bin / "initdb", *options, self.folder / "data"],
            check=True,
            **self.account,
            **_QUIET,
        )

    def spawn(self):
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "300"]
        options += [] if self.fsync else ["-F"]
        command = [self.bin / "postgres", "-D", self.folder / "data", *options]
        return subprocess.Popen(command, **self.account, **_QUIET)

    def stop(self):
        self.process.send_signal(3)  # SIGQUIT ends its children too, with no checkpoint.
        self.process.wait()

    def answers(self):
        psycopg.connect(self.url("postgres")).close()

    def url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def run(self, statement, url=None):
        with psycopg.connect(url or self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self, options=""):
        name = f"test_{secrets.token_hex(4)}"
        self.run(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def new_migrated(self):
        """One that was given back, or a copy, since both are quicker than migrating."""
        return self._spare.pop() if self._spare else self.new_database(f"TEMPLATE {self._migrated}")

    def give_back(self, url):
        tables = (f'DELETE FROM "{t.name}";' for t in reversed(Base.metadata.sorted_tables))
        self.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid();"
            f"{''.join(tables)} UPDATE alembic_version SET version_num = '{SCHEMA}';"
            "SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S'",
            url,
        )
        self._spare.append(url)

    @cached_property
    def _migrated(self):
        migrate(url := self.new_database())
        return url.rpartition("/")[2]


class Redis(_Server):
    """It keeps nothing, so ``restart`` leaves it empty."""

    def spawn(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command = [program("redis-server", "redis-server"), *options]
        return subprocess.Popen(command, cwd=self.folder, **_QUIET)

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"


class S3(_Server):
    def spawn(self):
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        return subprocess.Popen(command, **_QUIET)

    @property
    def env(self):
        """With these, no client looks anywhere else for credentials."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_bucket(self):
        name = f"test-{secrets.token_hex(4)}"
        httpx.put(f"{self.env['AWS_ENDPOINT_URL']}/{name}", trust_env=False).raise_for_status()
        return f"s3://{name}/blobs"
