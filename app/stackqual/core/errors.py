"""The errors that packages share. Their messages are written for the user."""


class StackqualError(Exception):
    """Wrong use or bad input. The message is one sentence that names the cause."""


class NotFoundError(StackqualError):
    """The repository, pull, branch or record that was asked for does not exist."""


class NotYoursError(StackqualError):
    """The caller may not take this step. Someone else must."""


class PolicyError(StackqualError):
    """The policy cannot be used. Each line names the file, the key and a likely fix."""


class PatternError(StackqualError):
    """A regex or a glob exceeded its limits, and would exceed them again on a retry."""

    next_step = "Simplify that pattern where it is written: remove a repeat inside another repeat."


class MachineFaultError(Exception):
    """The machine failed, not the change. The work is retried, and the error is never evidence."""


class OutageError(MachineFaultError):
    """The service or a store cannot be reached. Outages end, so callers wait and retry."""


class GitHubError(MachineFaultError):
    """A request to GitHub failed."""

    def __init__(self, message: str, status: int | None = None, wait: float = 0) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or None if no answer came. After None or a 5xx, a write may still have
        happened."""
        self.wait = wait
        """How many seconds remain until a rate limit allows a retry."""
