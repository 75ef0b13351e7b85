"""The service's intake and stack resolution in this process, with no server and no gates."""

import json

from stackqual.admin.repositories import register
from stackqual.db.tables import QualificationRow
from stackqual.github.context import ServiceContext
from stackqual.github.intake import Delivery
from stackqual.qualifications.layers import document_of_pull
from stackqual.qualifications.refresh import refresh
from stackqual.settings import Settings
from tests.support.intake import receive
from tests.support.project import NAME
from tests.support.service import Events


class Desk(Events):
    def __init__(self, project):
        super().__init__(project)
        self.context = ServiceContext(Settings(home=project.home))
        register(self.context, NAME, str(project.path))

    def deliver(self, payload, event="pull_request"):
        return receive(self.context, Delivery(None, event, json.dumps(payload).encode()))

    def announce(self, *numbers):
        for number in numbers:
            self.deliver(self.payload(number))

    def peek(self, number):
        """The document before anything is resolved again. A stale pull's has no id."""
        return document_of_pull(self.context, NAME, number)

    def stack(self, number):
        refresh(self.context)
        found = self.peek(number)
        assert found.id, found.notes
        # The document shows these only once it is judged, and nothing judges here.
        with self.context.database.read() as session:
            stack = session.get_one(QualificationRow, found.id).inputs.stack
        return found.model_copy(update={"reasons": stack.reasons, "notes": stack.notes})

    def edges(self, number):
        return [(int(p.pull.partition("#")[2]), p.source) for p in self.stack(number).prerequisites]
