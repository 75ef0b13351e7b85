"""One line of the doctor's answer."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warning", "problem"]
    subject: str
    message: str
    next_step: str | None = None


def ok(subject: str, message: str) -> Finding:
    return Finding("ok", subject, message)


def warning(subject: str, message: str, next_step: str) -> Finding:
    """It works, with less than it could."""
    return Finding("warning", subject, message, next_step)


def problem(subject: str, message: str, next_step: str) -> Finding:
    return Finding("problem", subject, message, next_step)
