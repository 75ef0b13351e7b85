"""Whatever a page mentions exists: links, commands, make targets, addresses and settings."""

import json
import re
import shlex
from contextlib import suppress
from itertools import groupby
from string import Template

import pytest
import typer

from stackqual.core.errors import StackqualError
from stackqual.settings import Settings
from tests.cli.program import PAGES, parse
from tests.docs.manual import NAMES, ROOT, page, written

SHELL = ("sh", "bash", "shell", "console")
OPERATORS = "();<>|&\n"
TARGETS = re.findall(r"^([\w-]+):(?!=)", (ROOT / "Makefile").read_text(), re.M)
TARGETS += ["check"]  # The pages also name this target of the projects that stackqual tests.
# tests/web/test_openapi.py holds this file equal to the app's own document.
ROUTES = json.loads((ROOT / "docs/openapi.json").read_bytes())["paths"]
SHORT = {
    "REPO": "/api/v1/repos/O/N",
    "PULL": "/api/v1/repos/O/N/pulls/1",
    "QUALIFICATION": "/api/v1/qualifications/1",
}


def dead_links(one):
    for link in one.links:
        if not re.match("https?://", link):
            path, _, anchor = link.partition("#")
            target = (one.path.parent / path).resolve()
            if not target.exists():
                yield link
            elif anchor:
                there = page(str(target.relative_to(ROOT))) if path else one
                if anchor not in there.anchors:
                    yield link


def shell_commands(one):
    """Each simple command's words. Outside shell blocks, a line must begin as one of ours."""
    ours = re.findall(r"^ *((?:stackqual|make|python) .*)", "\n".join(one.blocks("", "text")), re.M)
    for script in [*one.blocks(*SHELL), *ours]:
        plain = re.sub(r"(^|\s)#.*", r"\1", script).replace("\\\n", " ")
        words = shlex.shlex(plain, posix=True, punctuation_chars=OPERATORS)
        words.whitespace, words.whitespace_split, words.commenters = " \t", True, ""
        for is_operator, group in groupby(words, lambda word: word and not word.strip(OPERATORS)):
            if not is_operator:
                yield list(group)


def all_commands(one):
    return [*shell_commands(one), *(span.split() for span in one.spans if span.strip())]


def refused_commands(one):
    for words in shell_commands(one):
        if "stackqual" in words[:-1] and not {"createuser", "createdb"} & {*words}:
            try:
                with suppress(typer.Exit):  # as after --help
                    parse(words[words.index("stackqual") + 1 :])
            except StackqualError as error:
                yield f"{shlex.join(words)}: {error}"


def unknown_usages(one):
    """In a sentence or a table, a command may leave out what it requires."""
    for span in one.spans:
        if named := re.match(r"stackqual ([a-z]+(?: [a-z]+)?|(?=--))", span):
            words = named[1] if named[1].partition(" ")[0] in ("repo", "token") else None
            command = PAGES.get(words or named[1].partition(" ")[0])
            known = command and {o for p in command.params for o in (*p.opts, *p.secondary_opts)}
            if not command or {*re.findall(r"--[\w-]+", span)} - {"--help", *known}:
                yield span


def missing_targets_and_scripts(one):
    for words in all_commands(one):
        match words:
            case ["make", *rest]:
                yield from (w for w in rest if re.fullmatch(r"\w[\w-]*", w) and w not in TARGETS)
            case ["python", "-m", module, *_] if module.startswith("tests."):
                path = ROOT / module.replace(".", "/")
                if not (path.with_suffix(".py").exists() or (path / "__main__.py").exists()):
                    yield module
            case ["python", script, *_] if script.endswith(".py") and not (ROOT / script).exists():
                yield script


def fits(address, route):
    pairs = zip(address, route, strict=False)
    return len(address) == len(route) and all(a == r or r.startswith("{") for a, r in pairs)


def segments(address):
    return address.partition("?")[0].strip("/…").split("/")


def unknown_addresses(one):
    routes = {tuple(segments(route)): methods for route, methods in ROUTES.items()}
    variables = {}
    for words in shell_commands(one):
        variables |= [word.split("=", 1) for word in words if re.match(r"\w+=.*/api/v1", word)]
        for word in words if words[0] == "curl" else ():
            url = Template(word).safe_substitute(variables)
            for address in re.findall(r"/api/v1\S*", url):
                if not any(fits(segments(address), route) for route in routes):
                    yield address
    # Elsewhere, an address may be the start that several routes share.
    for address in re.findall(r"/api/v1[^\s`\"')]*", one.text):
        start = segments(address.rstrip(".,"))
        if not any(fits(start, route[: len(start)]) for route in routes):
            yield address
    # After a method, it may be a route's end.
    for span in one.spans:
        if named := re.fullmatch(r"(GET|POST|PUT|DELETE) (\S+)", span):
            end = segments(re.sub("^[A-Z]+", lambda word: SHORT.get(word[0], word[0]), named[2]))
            ends = [r[-len(end) :] for r, methods in routes.items() if named[1].lower() in methods]
            if not any(fits(end, found) and found[0] == end[0] for found in ends):
                yield span


def unknown_variables(one):
    settings = [f"STACKQUAL_{name.upper()}" for name in Settings.model_fields]
    for name in re.findall(r"STACKQUAL_\w*", one.text):
        is_prefix = name.endswith("_") and any(known.startswith(name) for known in settings)
        if name not in settings and not is_prefix:
            yield name


def sh(script):
    return f"```sh\n{script}\n```"


MISTAKES = {
    dead_links: ["[a](gone.md)", "[a](performance.md#gone)", "# A\n[b](#b)", "![a](gone.png)"],
    refused_commands: [
        sh("stackqual chek"),
        sh("git push && A=1 stackqual status  # lacks its pull"),
        sh("T=$(stackqual token create ci \\\n  --rol admin)"),
        sh("docker compose exec web stackqual serve --port many"),
        "```\nstackqual gc --dry\n```",
    ],
    unknown_usages: ["`stackqual init [--probe]`", "`stackqual repo drop`", "`stackqual --json`"],
    missing_targets_and_scripts: [
        sh("make tests"),
        "`make demos PYTHON=python3`",
        "`python benchmarks/gone.py`",
        "`python -m tests.gone`",
    ],
    unknown_addresses: [
        "`/api/v1/repos/OWNER/NAME/pull/N`",
        "`POST …/edits`",
        "`DELETE /gone`",
        sh("API=https://example.com/api/v1/repos/a/b\ncurl $API/pulls/1"),
    ],
    unknown_variables: ["`STACKQUAL_POLL_INTERVAL`", sh("STACKQUAL_SANBOX=off true")],
}


@pytest.mark.parametrize("name", NAMES)
def test_all_that_a_page_mentions_exists(name):
    assert [(check.__name__, found) for check in MISTAKES for found in check(page(name))] == []


@pytest.mark.parametrize("check", MISTAKES)
def test_a_mistake_is_found(check):
    assert [text for text in MISTAKES[check] if not list(check(written(text)))] == []
