"""The undisturbed run: the same deliveries to an embedded service, each left to finish."""

from functools import partial

from tests.support.faults.story import LABEL
from tests.support.project import wait_for
from tests.support.service import Service

_ABOUT = ("head", "state", "verdict", "stack_verdict", "ready", "baseline", "candidate")


def essence(document):
    """What must be the same however a qualification was run."""
    return {name: document[name] for name in _ABOUT} | {
        "reasons": [
            (reason["code"], reason["gate"], reason["pulls"], reason["message"])
            for reason in document["reasons"]
        ],
        "gates": [
            (gate["name"], gate["outcome"], {key: n for key, n in gate["counts"].items() if n})
            for gate in document["gates"]
        ],
    }


def undisturbed(story):
    """The essence of each pull's document after each act of its episode, by number and act."""
    story.pace(0)
    story.project.env["STACKQUAL_LABELS"] = LABEL
    found = {}
    with Service(story.project) as service:
        for act in range(max(len(episode.acts) for episode in story.episodes)):
            playing = [episode for episode in story.episodes if act < len(episode.acts)]
            service.announce(*(story.show(pull) for one in playing for pull in one.acts[act]))
            for number in (number for episode in playing for number in episode.numbers):
                found[number, act] = essence(wait_for(partial(_finished, service, number), 600))
    return found


def is_settled(document):
    return document["state"] == "finished" and document["stack_verdict"] is not None


def _finished(service, number):
    return is_settled(document := service.document(number)) and document
