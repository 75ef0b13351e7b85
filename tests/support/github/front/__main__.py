"""The command line, and what it tells the user to do next."""

import argparse
import re
import shlex
import signal
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from tests.support.github.front.copy import Unusable, git
from tests.support.github.front.front import Front

_LOOK_SECONDS = 0.5
_NEXT = """\
A fake GitHub at {github.url} serves {source} as {github.name}. Ctrl-C stops it.
Each branch that is ahead of {github.default_branch} is a pull, and each commit is a push.

In another terminal:

  . {settings}
  stackqual repo add {github.name} --url {github.git_url}
  stackqual serve{port}

The dashboard is then at {service}/, and what stackqual posts is printed here.
"""
say = partial(print, flush=True)


def parse():
    parser = argparse.ArgumentParser(
        prog="make fake-github",
        usage="make fake-github REPO=PATH [OPTIONS='--port N ...']",
        description="Serve a git repository's branches as the pulls of a fake GitHub on loopback.",
    )
    parser.add_argument("repo", metavar="PATH", help="your repository, which is only read")
    parser.add_argument("--base", metavar="BRANCH", help="by default origin's, main or master")
    parser.add_argument("--port", type=port, default=8001, help="the fake's (8001)")
    parser.add_argument("--serve-port", type=port, default=8000, help="`stackqual serve`'s (8000)")
    parser.add_argument(
        "--state", type=Path, default=".fake-github", help="a folder (.fake-github)"
    )
    options = parser.parse_args()
    if not options.repo:
        parser.error("name a git repository of yours, as in REPO=~/src/widgets")
    return options


def port(text):
    if not 0 <= (number := int(text)) < 2**16:
        raise ValueError(text)
    return number


def run(options):
    given = Path(options.repo).expanduser()
    source = Path(git(given, "rev-parse", "--path-format=absolute", "--git-common-dir"))
    source = source.parent if source.name == ".git" else source
    name = re.sub(r"[^\w-]+", "-", source.name.removesuffix(".git"), flags=re.ASCII)
    (folder := options.state.resolve() / name).mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    service = f"http://127.0.0.1:{options.serve_port}"
    front = Front(source, folder, f"local/{name}", options.base, options.port, service, say)
    with closing(front):
        write_settings(folder / "settings", front.settings)
        say(
            _NEXT.format(
                github=front.github,
                source=source,
                settings=shlex.quote(str(folder / "settings")),
                service=service,
                port="" if options.serve_port == 8000 else f" --port {options.serve_port}",
            )
        )
        warn_of_no_policy(front.github)
        while True:
            front.step()
            time.sleep(_LOOK_SECONDS)


def write_settings(file, settings):
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in settings.items()]
    # Last on PATH, so that a gate's `python` stays the user's.
    lines.append(f'export PATH="$PATH":{shlex.quote(str(Path(sys.executable).parent))}')
    lines.append("unset STACKQUAL_GITHUB_TOKEN STACKQUAL_GITHUB_API_URL")
    file.write_text("\n".join(lines) + "\n")


def warn_of_no_policy(github):
    branch = github.default_branch
    if not github.project.git("ls-tree", f"refs/heads/{branch}", "stackqual.toml"):
        say(
            f"{branch} has no stackqual.toml yet: write one with `stackqual init`, and commit it.\n"
        )


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            run(parse())
    except Unusable as error:
        sys.exit(str(error))
