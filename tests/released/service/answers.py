"""Asks a service all that it can tell, and compares a later service's answers with those."""

import html
import re
from contextlib import contextmanager

from stackqual.github.context import ServiceContext
from stackqual.web.app import create_app
from tests.released.service import AS_ADMIN
from tests.support.project import NAME
from tests.web.site import serving

_OF_THE_MOMENT = re.compile(r"/api/v1/(workers|jobs)$|/live$|/readyz$")
_VARYING = re.compile(r"[0-9a-f]{40,}|\d+|(?<==)[^&]*")
_FILES_OF_A_KIND = 4


@contextmanager
def client_of(settings):
    """With no workers and no GitHub, so that nothing changes while it is asked."""
    with ServiceContext(settings) as context, serving(create_app(context)) as client:
        client.headers.update(AS_ADMIN)
        yield client


def record(client):
    """Each route that the OpenAPI document lets one GET is among them."""
    owner, name = NAME.split("/")
    paths = client.get("/openapi.json").json()["paths"]
    answers = {}
    subjects = list(_subjects(client))
    for template, methods in paths.items():
        if "get" not in methods:
            continue
        needed = [one for one in methods["get"].get("parameters", []) if one.get("required")]
        query = "&".join("{0}={{{0}}}".format(p["name"]) for p in needed if p["in"] == "query")
        pattern, before = f"{template}?{query}".removesuffix("?"), len(answers)
        own = {one["name"] for one in needed} - {"owner", "name"}
        fitting = [{}] if not own else [one for one in subjects if one.keys() == own]
        for address in (pattern.format(owner=owner, name=name, **one) for one in fitting):
            if (answer := client.get(address)).is_success:
                is_json = answer.headers["content-type"].startswith("application/json")
                answers[address] = answer.json() if is_json else None
                if not is_json and len(answers) - before == _FILES_OF_A_KIND:
                    break
        assert len(answers) > before, f"{pattern} gave no answer; add to _subjects"
    return answers | dict.fromkeys(_pages(client, subjects))


def longest_of_each_kind(answers):
    by_length = sorted(answers.items(), key=lambda answer: len(str(answer[1])))
    return dict({_VARYING.sub("", at): (at, one) for at, one in by_length if one}.values())


def lost(recorded, now, where="", *, values=True):
    """What of the recorded JSON is gone or different. Fields may be added."""
    if isinstance(recorded, dict) and isinstance(now, dict):
        for key, value in recorded.items():
            if key in now:
                # Which lines of a stored log are quoted is chosen at each read.
                same = values and key != "excerpt"
                yield from lost(value, now[key], f"{where}.{key}", values=same)
            else:
                yield f"{where}.{key} is gone"
    elif isinstance(recorded, list) and isinstance(now, list):
        if values and len(recorded) != len(now):
            yield f"{where} had {len(recorded)} entries, and has {len(now)}"
        for index, pair in enumerate(zip(recorded, now, strict=False)):
            yield from lost(*pair, f"{where}[{index}]", values=values)
    elif values and recorded != now:
        yield f"{where} was {recorded!r}, and is {now!r}"


def lost_answers(answers, client):
    for address, recorded in answers.items():
        if not (answer := client.get(address)).is_success:
            yield f"{address} answers {answer.status_code}"
        elif recorded is not None:
            values = not _OF_THE_MOMENT.search(address)
            yield from lost(recorded, answer.json(), f"{address} ", values=values)


def _subjects(client):
    """Values for each set of parameters that some route has."""
    pulls = f"/api/v1/repos/{NAME}/pulls"
    for number in range(1, 9):
        yield {"number": number}
        for one in client.get(f"{pulls}/{number}/qualifications").json()["items"]:
            yield {"id": one["id"]}
    for number, finding in (2, 1), (2, 2), (2, 3):
        yield {"number": number, "finding": finding}
    yield {"number": 2, "file": "src/cycles"}
    yield {"reference": "first"}
    for id in sorted(one["id"] for one in client.get(f"{pulls}/2/qualifications").json()["items"]):
        document = client.get(f"/api/v1/qualifications/{id}").json()
        yield {"id": id, "file": "src/cycles"}
        yield {"reference": "first", "qualification": id}
        for digest in filter(None, (build["log"] for build in document["builds"])):
            yield {"id": id, "digest": digest}
            yield {"id": id, "digest": digest, "q": "built"}
        for gate in (gate["name"] for gate in document["gates"] if gate["outcome"] == "fail"):
            yield {"id": id, "gate": gate}
            yield {"id": id, "gate": gate, "path": "a.txt"}


def _pages(client, subjects):
    """One of each kind that links lead to, and those of the gates that failed."""
    gates = [one for one in subjects if one.keys() == {"id", "gate"}]
    found = ["/", *("/qualifications/{id}/gates/{gate}".format(**one) for one in gates)]
    kinds = {_VARYING.sub("", address) for address in found}
    for address in found:
        page = client.get(address)
        assert page.is_success, f"{address} answers {page.status_code}"
        for link in map(
            html.unescape, re.findall(r'href="(/(?!api/|-/static|openapi|\?)[^"#]*)', page.text)
        ):
            kind = _VARYING.sub("", link)
            if link not in found and kind not in kinds:
                kinds.add(kind)
                found.append(link)
    return found
