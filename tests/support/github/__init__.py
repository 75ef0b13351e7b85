"""A stateful fake GitHub on loopback, backed by a real bare repository.

    project.start()
    with on_github(project) as (github, context):  # or app=False, private=True, setting=value
        github.open(1, {"tool": "..."}, by="stranger", fork=True)
        github.deliver(context)  # or to a service's URL; or github.events.clear() to lose them
        github.fail(502, "POST", "comments", acted=True)
        assert github.checks_on(github.head(1))["stackqual/qualification"] == "success"

Both it and ``hosting``, which makes no Context, put the settings for the CLI in ``project.env``.

| Module | Holds |
|---|---|
| ``fake`` | The state, the clock, faults, ``requests`` and the ``timeline`` of writes |
| ``users`` | What people do: ``open``, ``push``, ``comment``, ``squash_merge``, ``enqueue``... |
| ``webhooks`` | ``events``, ``deliver`` and ``scramble`` |
| ``accounts``, ``pulls``, ``comments``, ``checks``, ``git`` | The routes |
| ``front`` | ``make fake-github``: the same fake for a person, over their own repository |

To extend it, add a module here; all are imported. ``@route("GET", "/repos/{repo}/things/{id}")``
registers ``handler(github, request, id)``, which returns JSON or an ``Answer``, or raises
``Refusal``. ``@verb`` makes a function a method of the fake. Keep state in ``github.state[NAME]``,
a dict, and queue webhooks with ``github.emit``.
"""

import importlib
import pkgutil

from tests.support.github.fake import FakeGitHub, verb
from tests.support.github.routes import Answer, Refusal, paged, route
from tests.support.github.setup import hosting, on_github

__all__ = ["Answer", "FakeGitHub", "Refusal", "hosting", "on_github", "paged", "route", "verb"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
