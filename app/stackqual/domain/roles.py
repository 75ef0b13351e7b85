"""Who may do what."""

from enum import StrEnum


class Role(StrEnum):
    """Each role may do all that those before it may."""

    VIEWER = "viewer"
    REVIEWER = "reviewer"
    MAINTAINER = "maintainer"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        ranks = list(Role)
        return ranks.index(self) >= ranks.index(other)
