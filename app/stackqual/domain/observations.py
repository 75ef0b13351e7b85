"""What one run of one item on one side showed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Status(StrEnum):
    """In rising order of harm."""

    OK = "ok"
    REFUSED = "refused"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    WRONG = "wrong"


HARM = {status: rank for rank, status in enumerate(Status)}


@dataclass(frozen=True, slots=True)
class Observation:
    __pydantic_config__ = {"json_schema_serialization_defaults_required": True}  # noqa: RUF012

    status: Status
    message: str = ""
    output: str | None = None
    """The output's digest; None if it was empty."""
    log: str | None = None
    seconds: float = 0
    peak_memory: int = 0
    defects: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Each check that disagreed, with measures of how much: larger is worse."""
    blobs: Mapping[str, str] = field(default_factory=dict)
    """Files kept for a later step or a reviewer, by what they are."""
    detail: Mapping[str, Any] = field(default_factory=dict)
    rerun: str | None = None
    """The rerun request that this attempt answers, or the candidate that it was made for."""
    host: str = field(default="", compare=False)
    """Where it ran. It keys nothing."""
    environment: str = field(default="", compare=False)
    """The id of the tools and fingerprint that the worker was seen to have, just before."""

    @property
    def ok(self) -> bool:
        return self.status is Status.OK


Attempts = Mapping[int, Observation]
"""One item's observations under one recipe, numbered from 1."""
