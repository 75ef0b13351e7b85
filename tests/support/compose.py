"""The services of docker-compose.yml as plain processes, since tests have no Docker engine.

Commands, environments and health checks are those that Compose resolves. Only host names, ports
and the paths of volumes are replaced. Of the images, only what PostgreSQL's does first is redone.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from graphlib import TopologicalSorter
from pathlib import Path

from tests.support.programs import missing, program
from tests.support.servers import free_port

ROOT = Path(__file__).parents[2]
PORTS = {"postgres": 5432, "redis": 6379, "web": 8000}
_INSTALL = "micromamba create -y -p .tools -c conda-forge docker-compose"
_IMAGE_ENV = dict(re.findall(r"^ENV (\w+)=(\S+)$", (ROOT / "Dockerfile").read_text(), re.M))


def config(folder, values):
    """``docker-compose config``, with .env.example filled in as a user would."""
    path = f"{ROOT}/.tools/bin:{os.environ['PATH']}"
    compose = shutil.which("docker-compose", path=path) or missing("docker-compose", _INSTALL)
    text = (ROOT / ".env.example").read_text()
    for name, value in values.items():
        text, found = re.subn(rf"^#?{name}=.*", f"{name}={value}", text, flags=re.M)
        assert found, f".env.example lacks {name}"
    (folder / ".env").write_text(text)
    shutil.copy(ROOT / "docker-compose.yml", folder)
    command = [compose, "config", "--format", "json"]
    env = {"HOME": str(folder)}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def resolved(folder, values):
    done = config(folder, values)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))


class Containers:
    def __init__(self, model):
        self.model, self.services = model, model["services"]
        self.ports = {port: free_port() for port in PORTS.values()}
        self.processes = {}
        program("redis-server", "redis-server")
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        postgres = found[-1] if found else missing("PostgreSQL", "apt-get install postgresql")
        self.path = f"{Path(sys.executable).parent}:{postgres}:{os.environ['PATH']}"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="stackqual-"))
        self.folder.chmod(0o711)  # PostgreSQL may run as another user.
        for name in self.model["volumes"]:
            self.volume(name).mkdir(mode=0o700, parents=True)
        for name in self.services:
            (self.folder / name).mkdir()
        return self

    def __exit__(self, *exception):
        for name, process in reversed(self.processes.items()):
            process.send_signal(signal.SIGQUIT if name == "postgres" else signal.SIGKILL)
            process.wait()
            print(f"--- {name}\n{self.log(name)}")
        shutil.rmtree(self.folder)

    def volume(self, name):
        return self.folder / "volumes" / name

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def up(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in TopologicalSorter(needs).static_order():
            for other, how in needs[name].items():
                if how["condition"] == "service_completed_successfully":
                    assert self.processes[other].wait(90) == 0, other
                else:
                    self._await_health(other)
            self._start(name)
        for name, service in self.services.items():
            if "healthcheck" in service:
                self._await_health(name)

    def stop(self, *names):
        for name in names:
            self.processes[name].terminate()
        return [self.processes[name].wait(60) for name in names]

    def run(self, name, *command, **options):
        """As ``docker compose exec``."""
        command = [self._mapped(name, word) for word in command]
        options |= self._options(name)
        return subprocess.run(command, capture_output=True, text=True, timeout=90, **options)

    def is_healthy(self, name):
        form, *command = self.services[name]["healthcheck"]["test"]
        shell = {"CMD": [], "CMD-SHELL": ["sh", "-c"]}[form]
        return self.run(name, *shell, *command).returncode == 0

    def _await_health(self, name):
        deadline = time.monotonic() + 90
        while not self.is_healthy(name):
            assert time.monotonic() < deadline, f"{name} is not healthy"
            assert self.processes[name].poll() is None, f"{name} ended"
            time.sleep(0.25)

    def _start(self, name):
        command = list(self.services[name]["command"])
        if name == "postgres":
            self._make_database()
            command += ["-h", "127.0.0.1", "-p", "5432", "-k", ""]
        elif name == "redis":
            command += ["--bind", "127.0.0.1", "--port", "6379"]
        command = [self._mapped(name, word) for word in command]
        with (self.folder / f"{name}.log").open("w") as log:
            options = self._options(name)
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log, **options)

    def _make_database(self):
        env = self.services["postgres"]["environment"]
        if os.geteuid() == 0:
            shutil.chown(self.volume("postgres"), "nobody")
        (password := self.folder / "postgres/password").write_text(env["POSTGRES_PASSWORD"])
        options = ["-U", env["POSTGRES_USER"], "-A", "scram-sha-256", f"--pwfile={password}"]
        self.run(
            "postgres", "initdb", *options, "-E", "UTF8", "--no-locale", "--no-sync", check=True
        )
        create = f"CREATE DATABASE {env['POSTGRES_DB']}"
        self.run("postgres", "postgres", "--single", "-F", "postgres", input=create, check=True)

    def _options(self, name):
        service, own = self.services[name], self.folder / name
        image = {"postgres": {"PGDATA": "/var/lib/postgresql/data"}, "redis": {}}
        env = image.get(name, _IMAGE_ENV) | service.get("environment", {})
        env = {key: self._mapped(name, value) for key, value in env.items() if value is not None}
        options = {"env": env | {"PATH": self.path, "HOME": str(own)}, "cwd": own}
        if name == "postgres" and os.geteuid() == 0:  # It refuses to run as root.
            options["user"] = "nobody"
        return options

    def _mapped(self, name, text):
        """A path that the service does not mount is its own, as in a container."""
        service, own = self.services[name], self.folder / name
        names = {
            "/tmp/alive": own / "alive",
            "/var/lib/stackqual": own / "home",
            "/var/lib/stackqual-blobs": own / "blobs",
            "0.0.0.0": "127.0.0.1",
        }
        for mount in service.get("volumes", ()):
            names[mount["target"]] = self.volume(mount["source"])
        for secret in service.get("secrets", ()):
            names[f"/run/secrets/{secret['source']}"] = self.model["secrets"][secret["source"]][
                "file"
            ]
        for host, port in PORTS.items():
            names[f"{host}:{port}"] = f"127.0.0.1:{self.ports[port]}"
            names[str(port)] = self.ports[port]
        any_name = rf"(?<![\w.-])({'|'.join(map(re.escape, names))})(?![\w.-])"
        return re.sub(any_name, lambda found: str(names[found[0]]), text)
