"""Results that a lab reports, and that stackqual did not measure."""

from typing import Literal

from stackqual.domain.records import Record


class Attestation(Record):
    gate: str
    commit: str
    outcome: Literal["pass", "fail", "inconclusive"]
    host: str
    device: str
    image: str
    by: str
