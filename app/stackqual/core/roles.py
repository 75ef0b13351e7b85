"""Who may do what."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Role(StrEnum):
    """Each role may do everything that the roles before it may. ``worker`` is separate."""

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
    """The person or token that a request comes from."""

    kind: Literal["anonymous", "person", "token", "operator"]
    name: str
    role: Role | None = None
    """None for a person, because GitHub decides a person's role in each repository."""
    scope: int | None = None
    """The id of the only repository in which ``role`` applies, or None for all."""
    gates: tuple[str, ...] = ()
    """The external gates whose results the caller may post. Only a lab's token has any."""

    @property
    def runs_the_service(self) -> bool:
        return self.role is Role.ADMIN and self.scope is None

    @property
    def actor(self) -> str:
        """The name in the audit log. A prefix keeps tokens, logins and the operator apart."""
        if self.kind == "token":
            return f"token:{self.name}"
        is_namesake = self.kind == "person" and self.name.lower() == OPERATOR.name
        return f"github:{self.name}" if is_namesake else self.name


ANONYMOUS = Caller("anonymous", "anonymous")
OPERATOR = Caller("operator", "operator", Role.ADMIN)
