"""docker-compose.yml: what Compose makes of it, and its commands as plain processes."""

import os
import re
import secrets
import shlex

import httpx
import pytest

from stackqual.settings import Settings
from tests.support.compose import ROOT, Containers, config, resolved
from tests.support.github import hosting
from tests.support.github.oauth import CLIENT
from tests.support.project import NAME, tool, wait_for
from tests.support.sandbox import sandboxed_if_possible

REQUIRED = re.findall(r"^(\w+)=", (ROOT / ".env.example").read_text(), re.M)
FILLED = {name: f"the-{name.lower()}" for name in REQUIRED}
OURS = ("migrate", "web", "scheduler", "worker-token", "worker")


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return resolved(tmp_path_factory.mktemp("compose"), FILLED)["services"]


@pytest.mark.parametrize("name", REQUIRED)
def test_a_missing_secret_stops_compose_and_says_how_to_get_it(tmp_path, name):
    done = config(tmp_path, {key: value for key, value in FILLED.items() if key != name})
    assert done.returncode != 0
    assert re.search(rf"variable {name} is missing a value: .+ \.env", done.stderr)


def test_every_variable_is_a_setting(services):
    passed = {key for name in OURS for key in services[name]["environment"]}
    assert passed <= {f"STACKQUAL_{name.upper()}" for name in Settings.model_fields}


def test_the_worker_gets_neither_the_services_home_nor_githubs_secrets(services):
    worker, web = ({v["source"] for v in services[name]["volumes"]} for name in ("worker", "web"))
    assert worker & web == {"blobs"}
    given = {name for name, value in FILLED.items() if value in str(services["worker"])}
    assert given == {"STACKQUAL_WORKER_PASSWORD", "REDIS_PASSWORD"}
    assert "secrets" not in services["worker"]
    assert services["worker"]["environment"]["STACKQUAL_SANDBOX"] == "required"


def test_only_the_web_is_published_and_only_on_loopback(services):
    published = [(name, p["host_ip"]) for name, s in services.items() for p in s.get("ports", ())]
    assert published == [("web", "127.0.0.1")]


def test_the_images_user_is_not_root_and_owns_the_volumes(services):
    dockerfile = (ROOT / "Dockerfile").read_text()
    [user] = re.findall(r"^USER ([1-9]\d*):", dockerfile, re.M)
    owned = re.search(rf"install -d -o {user} (.*)", dockerfile)[1].split()
    for name in OURS:
        assert "user" not in services[name]
        assert all(volume["target"] in owned for volume in services[name].get("volumes", ()))


def test_the_grace_period_follows_the_drain(tmp_path):
    worker = resolved(tmp_path, FILLED | {"STACKQUAL_DRAIN_SECONDS": 7200})["services"]["worker"]
    assert worker["environment"]["STACKQUAL_DRAIN_SECONDS"] == "7200"
    assert worker["stop_grace_period"] == "2h0m30s"


def test_its_commands_take_a_pull_to_its_verdict(project, tmp_path):
    with hosting(project, private=True, **CLIENT) as github:
        values = project.env | sandboxed_if_possible()
        values["STACKQUAL_PUBLIC_URL"] = "https://stackqual.example.com"
        values |= (
            passwords := {name: secrets.token_hex(32) for name in REQUIRED if "PASSWORD" in name}
        )
        with Containers(resolved(tmp_path, values)) as fleet:
            fleet.up()
            for setting, value in (("appendonly", "yes"), ("maxmemory-policy", "noeviction")):
                ask = shlex.split(f"redis-cli -p 6379 config get {setting}")
                assert fleet.run("redis", *ask).stdout.split() == [setting, value]

            fleet.run("web", "stackqual", "repo", "add", NAME, "--url", github.git_url, check=True)
            good = github.open(1, {"tool": tool("true")})
            bad = github.open(2, {"tool": tool("exit 1")})
            url = f"http://127.0.0.1:{fleet.ports[8000]}"
            github.deliver(url)
            for head, verdict in ((good, "success"), (bad, "failure")):
                assert conclusion(github, head) == verdict

            # Here the worker's Host header is 127.0.0.1. In its container it is not.
            token = (file := fleet.volume("worker") / "token").read_text().strip()
            assert file.stat().st_mode & 0o077 == 0
            host = httpx.URL(fleet.services["worker"]["environment"]["STACKQUAL_URL"]).netloc
            refs = f"{url}/{NAME}.git/info/refs?service=git-upload-pack"
            asked = httpx.get(refs, headers={"Host": host}, auth=("x", token), trust_env=False)
            assert asked.status_code == 200

            # The next `up` must not take the token from a worker that is running.
            fleet.run("worker-token", *fleet.services["worker-token"]["command"], check=True)
            assert file.read_text().strip() == token

            assert fleet.stop("worker", "scheduler") == [0, 0]
            os.utime(fleet.folder / "worker/alive", (0, 0))
            assert not fleet.is_healthy("worker")
            assert fleet.stop("web", "redis") == [0, 0]
            assert not fleet.is_healthy("web")
            assert not fleet.is_healthy("redis")
            logs = "".join(map(fleet.log, OURS))
            for unwanted in ("Traceback", token, *passwords.values()):
                assert unwanted not in logs


def conclusion(github, head):
    def concluded():
        found = github.checks_on(head).get("stackqual/qualification")
        return found not in ("queued", "in_progress") and found

    return wait_for(concluded)
