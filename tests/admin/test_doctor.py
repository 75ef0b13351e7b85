"""Each mistake in a set-up is found, with its next step."""

import json

import pytest
from pydantic import SecretStr

from stackqual.admin import doctor
from stackqual.admin.doctor import examine
from stackqual.settings import Settings
from tests.support.github import on_github
from tests.support.project import NAME


def complaints(github, **changed):
    settings = github.settings.model_copy(update={"sandbox": "auto"} | changed)
    found = [one for one in examine(settings, lambda settings: None) if one.status != "ok"]
    assert all(one.next_step for one in found)
    found = [one for one in found if "GiB free" not in one.message]
    return "\n".join(f"{one.status} {one.subject}: {one.message}" for one in found)


def ping(github, context):
    github.emit("ping", "admin", zen="Hello")
    github.deliver(context)


def test_an_app(project):
    with on_github(project, private=True) as (github, context):
        assert "no delivery signed with it" in complaints(github)
        ping(github, context)
        assert complaints(github) == ""

        github.permissions |= {"checks": "read"}
        github.subscriptions.remove("merge_group")
        github.state["hook"]["status"] = 401
        github.settings.github_private_key_file.chmod(0o644)
        found = complaints(github)
        assert f"problem {NAME}: The App lacks Checks (write)." in found
        assert f"warning {NAME}: The App is not sent merge_group" in found
        assert "problem webhook: GitHub's last delivery was answered 401" in found
        assert "warning credentials: Every user can read" in found

        found = complaints(github, webhook_secret=None)
        assert "warning webhook" in found
        assert "Polling alone works" in found
        assert "merge_group" not in found

        github.installation = None
        assert f"problem {NAME}: The App is not installed" in complaints(github)
        assert "problem credentials: GitHub knows no App" in complaints(github, github_app_id="1")
        found = complaints(github, github_app_id=None)
        assert "problem credentials: A GitHub App also needs STACKQUAL_GITHUB_APP_ID" in found
        assert f"problem {NAME}: git ls-remote failed" in found
        assert github.timeline == []


def test_a_token(project):
    with on_github(project, app=False, private=True) as (github, context):
        ping(github, context)
        assert "fine-grained" in complaints(github)
        github.state["scopes"]["robot"] = "gist, repo"
        assert complaints(github) == ""
        github.state["scopes"]["robot"] = "public_repo"
        assert complaints(github) == f"problem {NAME}: The token lacks the scope repo."
        github.state["scopes"].clear()
        del github.permissions["statuses"]
        assert "it needs statuses=read" in complaints(github)
        github.roles["robot"] = "read"
        github.former_names, github.name = [NAME], "acme/gadgets"
        found = complaints(github)
        assert "robot cannot write" in found
        assert "now called acme/gadgets" in found
        assert "credentials: GitHub answered 401" in complaints(github, github_token=SecretStr("x"))


@pytest.mark.parametrize(
    ("mode", "lacking", "status"),
    [
        ("auto", None, "ok"),
        ("off", None, "warning"),
        ("auto", "bubblewrap (bwrap) is not installed", "warning"),
        ("required", "bubblewrap (bwrap) is not installed", "problem"),
        ("auto", "STACKQUAL_SANDBOX_PATHS names x, which does not exist", "problem"),
    ],
)
def test_the_sandbox(mode, lacking, status):
    assert doctor.check_sandbox(Settings(sandbox=mode), lambda settings: lacking).status == status


def test_sign_in():
    half = {"github_client_id": "Iv1", "github_token": "t", "github_url": "https://git.acme.test"}
    assert "STACKQUAL_GITHUB_CLIENT_SECRET" in doctor.check_sign_in(Settings(**half)).message
    for url, status in {"https://q.acme.test": "ok", "http://q.acme.test": "warning"}.items():
        whole = Settings(**half, github_client_secret="s", public_url=url)
        assert doctor.check_sign_in(whole).status == status


def test_an_old_git_and_a_home_that_is_a_file(tmp_path, monkeypatch):
    (tmp_path / "git").write_text("#!/bin/sh\necho git version 2.30.1\n")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    unset = dict.fromkeys(("github_token", "github_app_id", "github_private_key_file"))
    found = examine(Settings(home=tmp_path / "git", **unset), lambda settings: None)
    assert [one.subject for one in found if one.status == "problem"] == ["git", "home", "webhook"]


@pytest.mark.sqlite
def test_the_command(project):
    with on_github(project) as (github, _):
        done = project.run("doctor")
        assert done.returncode == 0, done.stdout
        assert "accepts the App stackqual-test[bot]" in done.stdout
        assert "Next: Unset STACKQUAL_SANDBOX." in done.stdout

        del github.permissions["pull_requests"]
        done = project.run("doctor", "--json")
        answer = json.loads(done.stdout)
        [found] = [one for one in answer["diagnoses"] if one["status"] == "problem"]
        assert (done.returncode, answer["ok"], found["subject"]) == (1, False, NAME)
