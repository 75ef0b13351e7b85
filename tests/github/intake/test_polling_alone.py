import subprocess

from tests.support.github import hosting
from tests.support.project import NAME, wait_for


def test_a_service_that_gets_no_webhook_imports_runs_commands_and_reports(project):
    project.start('[gates.slow]\nkind = "command"\nrun = "true"\nstart = "manual"\n')
    with hosting(project, app=False, webhook_secret=None, poll_seconds=0.3) as github:
        head = github.open(1, {"notes": "1"})
        added = project.run("repo", "add", NAME, "--url", github.git_url)
        assert added.returncode == 0, added.stderr

        def shown():
            return github.checks_on(head).get("stackqual/qualification")

        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        service = project.spawn("serve", "--port", 0, **quiet)
        try:
            wait_for(lambda: shown() == "error")
            asked = github.comment(1, "/stackqual run-full", by="reviewer")
            wait_for(lambda: github.reactions_to(asked) == ["+1"])
            wait_for(lambda: shown() == "success")
        finally:
            service.terminate()
            service.wait()
