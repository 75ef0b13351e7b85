"""How states and names read on a terminal."""

from rich.text import Text

from stackqual.domain.pulls import split_name

_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def badge(state: str) -> Text:
    """The three verdicts stand out in capitals, with or without colour."""
    if state in _STYLES:
        return Text(state.upper(), _STYLES[state])
    return Text(state.replace("_", " "), "dim")


def short_name(pull: str) -> str:
    return split_name(pull)[1].removeprefix("@")
