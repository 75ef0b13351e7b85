"""Errors whose message is written for the user."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stackqual.domain.builds import Toolchain


class StackqualError(Exception):
    """Wrong use or bad input. The message is one sentence that names the cause."""


class NotFoundError(StackqualError):
    """The repository, pull, branch or record that was asked for does not exist."""


class NotYoursError(StackqualError):
    """The step is for someone else to take."""


class PolicyError(StackqualError):
    """The policy cannot be used. Each line names the file, the key and a likely fix."""


class PatternError(StackqualError):
    """A regex or a glob gave no answer within its limits, and would give none if tried again."""

    next_step = "Simplify that pattern where it is written: take out a repeat that holds another."


class MachineFaultError(Exception):
    """The machine failed, not the change. It is retried and never becomes evidence."""


class OutageError(MachineFaultError):
    """The service or a store cannot be reached. That passes, so it is waited for."""


class MismatchError(MachineFaultError):
    """This worker is not the machine that the job needs, though another may be."""

    def __init__(self, message: str, differs: "Toolchain | None" = None) -> None:
        super().__init__(message)
        self.differs = differs
        """What it has in another version. With None, it lacks a program or a file."""
