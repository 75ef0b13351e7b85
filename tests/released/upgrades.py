"""The promises that were broken on purpose, each with its upgrade step in the changelog."""

from pathlib import Path

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
BROKEN = {"/requalify has another default": "`requalify` defaults to `auto`"}
"""A break as its test words it, and the opening words of its upgrade step."""


def unannounced(breaks, broken=BROKEN):
    """The breaks that the changelog gives users no step for."""
    text = " ".join(CHANGELOG.read_text().split())
    steps = " ".join(part.partition(" ## ")[0] for part in text.split("### Upgrading")[1:])
    return [one for one in breaks if not (broken.get(one) and broken[one] in steps)]
