"""Shows what stackqual has posted: in the terminal, and at each pull's address."""

import re
from textwrap import indent

from tests.support.github.accounts import BOT
from tests.support.github.routes import Answer, found, route

_HIDDEN = re.compile(r"<!--.*?-->\n?|[\x00-\x08\x0b-\x1f\x7f-\x9f]", re.DOTALL)


def checks(github, number):
    runs = {name: github.check_run(github.head(number), name) for name in _names(github, number)}
    return [
        _plain(f"{name}: {run['conclusion'] or run['status']} ({run['output'].get('title')})")
        for name, run in runs.items()
    ]


def comments(github, number):
    return [_plain(comment["body"]).strip() for comment in github.comments_on(number, BOT)]


class News:
    def __init__(self, github, say):
        self._github, self._say, self._told = github, say, {}

    def tell(self):
        """What has changed since it last did."""
        with self._github.lock:
            for number, pull in self._github.pulls.items():
                if pull["state"] != "open":
                    continue
                now = checks(self._github, number)
                now += [f"comment:\n{indent(c, '    ')}" for c in comments(self._github, number)]
                for news in now:
                    if news not in self._told.get(number, ()):
                        self._say(f"#{number} {news}")
                self._told[number] = now


@route("GET", "/{repo}/pull/{number}", api=False, auth=None)
def show_pull(github, request, number):
    pull = found(github.pulls.get(number))
    heading = f"#{number} {pull['title']} ({pull['head']['ref']} into {pull['base']['ref']})"
    parts = [heading, "\n".join(checks(github, number)), *comments(github, number)]
    return Answer(
        "\n\n".join(parts).encode(), headers={"Content-Type": "text/plain; charset=utf-8"}
    )


def _names(github, number):
    return sorted(github.checks_on(github.head(number)), reverse=True)


def _plain(text):
    return _HIDDEN.sub("", text)
