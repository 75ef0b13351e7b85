"""Text that was written for a terminal."""

import re

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")


def without_escapes(text: str) -> str:
    """Less its colours, cursor moves, titles and links."""
    return _ESCAPE.sub("", text)
