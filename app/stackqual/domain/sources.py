"""A repository's trees, as gates that read source see them."""

from typing import Protocol


class Sources(Protocol):
    pass
