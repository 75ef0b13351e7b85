"""Who may do what."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Role(StrEnum):
    """Each role may do all that those before it may. A worker's stands apart."""

    VIEWER = "viewer"
    REVIEWER = "reviewer"
    MAINTAINER = "maintainer"
    ADMIN = "admin"
    WORKER = "worker"

    def includes(self, other: "Role") -> bool:
        if Role.WORKER in (self, other):
            return self is other
        ranks = list(Role)
        return ranks.index(self) >= ranks.index(other)


@dataclass(frozen=True)
class Caller:
    """Whoever a request comes from."""

    kind: Literal["anonymous", "person", "token", "operator"]
    name: str
    role: Role | None = None
    """None for a person, whose role in each repository is GitHub's to say."""
    scope: int | None = None
    """The only repository in which ``role`` holds."""
    gates: tuple[str, ...] = ()
    """The external gates for which it may post results there. Only a lab's token has any."""

    @property
    def runs_the_service(self) -> bool:
        return self.role is Role.ADMIN and self.scope is None

    @property
    def actor(self) -> str:
        """Its name in the audit log, where no token or login can pass for another."""
        if self.kind == "token":
            return f"token:{self.name}"
        is_namesake = self.kind == "person" and self.name.lower() == OPERATOR.name
        return f"github:{self.name}" if is_namesake else self.name


ANONYMOUS = Caller("anonymous", "anonymous")
OPERATOR = Caller("operator", "operator", Role.ADMIN)
