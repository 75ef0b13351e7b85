"""What the service tells a worker that asks to join."""

from stackqual.domain.records import Record

PATH = "/-/worker"


class Admission(Record):
    version: str
    """The service's. Another version may read a job, or run it, in another way."""
    repo: str | None
    """The only repository that the worker's token can fetch, or None for all."""
