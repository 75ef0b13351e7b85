"""What the pages with forms about a pull take from a request."""

from dataclasses import dataclass

from fastapi import Request

from stackqual.domain.roles import Role
from stackqual.web.access import Asking, Form, Readable
from stackqual.web.parameters import AppContext, Number


@dataclass
class PullVisit:
    request: Request
    context: AppContext
    access: Asking
    repository: Readable
    number: Number
    form: Form

    @property
    def pull(self) -> tuple[str, int]:
        return self.repository.name, self.number

    @property
    def pull_name(self) -> str:
        return f"{self.repository.name}#{self.number}"

    @property
    def may_review(self) -> bool:
        return not self.repository.local and self.access.has(Role.REVIEWER, self.repository)

    @property
    def may_maintain(self) -> bool:
        return self.access.has(Role.MAINTAINER, self.repository)
