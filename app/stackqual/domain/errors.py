"""Errors whose message is written for the user."""


class StackqualError(Exception):
    """Wrong use or bad input. The message is one sentence that names the cause."""


class NotFoundError(StackqualError):
    """The repository, pull, branch or record that was asked for does not exist."""


class PolicyError(StackqualError):
    """The policy cannot be used. Each line names the file, the key and a likely fix."""


class MachineFaultError(Exception):
    """The machine failed, not the change. It is retried and never becomes evidence."""
