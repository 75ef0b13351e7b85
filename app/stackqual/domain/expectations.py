"""What a pull's text claims of itself, in lines such as ``Expect: no-change``."""

from typing import Literal

from stackqual.domain.records import Record


class Expectation(Record):
    claim: Literal["no-change", "improvement", "speedup", "breaks", "unreadable"]
    quote: str
    name: str | None = None
    """The measurement that a speedup is claimed for, or the pattern of the items that break."""
    factor: float | None = None
    words: str | None = None
    """All that follows `breaks`, if that is more than the pattern, as a test's name can be."""
