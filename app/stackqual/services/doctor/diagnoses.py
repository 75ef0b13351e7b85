"""One line of the doctor's answer."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnosis:
    status: Literal["ok", "warning", "problem"]
    subject: str
    message: str
    next_step: str | None = None


def ok(subject: str, message: str) -> Diagnosis:
    return Diagnosis("ok", subject, message)


def warning(subject: str, message: str, next_step: str) -> Diagnosis:
    """It works, with less than it could."""
    return Diagnosis("warning", subject, message, next_step)


def problem(subject: str, message: str, next_step: str) -> Diagnosis:
    return Diagnosis("problem", subject, message, next_step)
