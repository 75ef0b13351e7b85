"""What goes wrong in talking to GitHub."""

from stackqual.domain.errors import MachineFaultError


class GitHubError(MachineFaultError):
    """GitHub did not do as asked."""

    def __init__(self, message: str, status: int | None = None, wait: float = 0) -> None:
        super().__init__(message)
        self.status = status
        """None if no answer came. Then, or after a 5xx, a write may have happened all the same."""
        self.wait = wait
        """Seconds before a rate limit allows another try."""
