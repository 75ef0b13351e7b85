"""A project on the fake, and stackqual set up against it."""

from contextlib import closing, contextmanager

from stackqual.admin.repositories import register
from stackqual.github.client import GitHub
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from tests.support.github.accounts import APP_ID, BOT, write_app_key
from tests.support.github.fake import FakeGitHub
from tests.support.project import NAME
from tests.support.service import SECRET


@contextmanager
def hosting(project, *, app=True, private=False, **settings):
    """The fake alone, holding the project's ``main``. ``project.env`` points stackqual at it.

    ``github.settings`` is the same as a ``Settings``, and ``github.login`` is who stackqual is.
    """
    if not (project.path / ".git/refs/heads/main").exists():
        project.start()
    with closing(FakeGitHub(project, private)) as github:
        github.set_refs({"refs/heads/main": project.head("main")})
        github.login = BOT if app else "robot"
        values = {"github_url": github.url, "webhook_secret": SECRET, "sandbox": "off"}
        if app:
            write_app_key(key_file := project.path.with_name("app.pem"))
            values |= {"github_app_id": str(APP_ID), "github_private_key_file": key_file}
        else:
            values["github_token"] = github.issue_token(github.login)
        values |= settings
        for name, value in values.items():
            text = " ".join(value) if isinstance(value, tuple | list) else value
            project.env[f"STACKQUAL_{name.upper()}"] = "" if value is None else str(text)
        # Each is given, so that nothing in the developer's environment leads to another GitHub.
        unset = {name: None for name in Settings.model_fields if name.startswith("github_")}
        github.settings = Settings(home=project.home, **unset | values)
        yield github


@contextmanager
def on_github(project, *, registered=True, **options):
    """The fake, and a ServiceContext whose client shares its clock: ``github.clock.sleep(60)``."""
    with hosting(project, **options) as github, ServiceContext(github.settings) as context:
        context.github.close()
        context.github = GitHub(github.settings, github.clock)
        if registered:
            register(context, NAME, github.git_url)
        yield github, context
