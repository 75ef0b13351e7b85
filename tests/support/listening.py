"""Intake, reconciliation and commands in this process, against the fake GitHub."""

from sqlalchemy import select, update

from stackqual.db import pulls, qualifications, repositories
from stackqual.db.columns import now
from stackqual.db.tables import CommandRow, PollRow
from stackqual.github import comment_commands, polling
from stackqual.qualifications.refresh import refresh
from tests.support.project import NAME


class Listener:
    def __init__(self, github, context):
        self.github, self.context = github, context

    def hear(self, events=None):
        return self.github.deliver(self.context, events)

    def poll(self):
        """A whole round, without waiting for its time."""
        self.set(PollRow, round_at=now(), paused_until=None)
        polling.poll_due_repositories(self.context)

    def look(self):
        """What follows a delivery, without waiting a second."""
        self.set(PollRow, PollRow.look_at.is_not(None), look_at=now())
        polling.poll_due_repositories(self.context)

    def obey(self):
        self.set(CommandRow, CommandRow.due_at.is_not(None), due_at=now())
        comment_commands.run_due_commands(self.context)

    def set(self, table, *where, **values):
        with self.context.database.write() as session:
            session.execute(update(table).where(*where).values(**values))

    def rows(self, table):
        with self.context.database.read() as session:
            return list(session.scalars(select(table)))

    def repository(self):
        with self.context.database.read() as session:
            return repositories.registered(session, NAME)

    def row(self, number):
        with self.context.database.read() as session:
            return pulls.find(session, self.repository().id, f"#{number}")

    def qualification(self, number):
        refresh(self.context)
        with self.context.database.read() as session:
            return qualifications.latest(session, self.row(number).id)

    def stack(self, number):
        return self.qualification(number).inputs.stack
