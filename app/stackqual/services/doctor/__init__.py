"""Finds what is misconfigured. It posts nothing to any repository."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from sqlalchemy import func, select

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.github.client import GitHub
from stackqual.services.context import Context
from stackqual.services.doctor import credentials, machine, repositories, serving
from stackqual.services.doctor.findings import Finding, problem, warning
from stackqual.settings import Settings
from stackqual.store.tables import DeliveryRow, RepositoryRow

_CREDENTIALS = ("github_token", "github_app_id", "github_private_key_file")


def examine(settings: Settings, probe: Callable[[Settings], str | None]) -> Iterator[Finding]:
    """``probe`` says why the sandbox is unavailable. One problem hides as few others as it can."""
    yield machine.git_version()
    is_set = any(getattr(settings, name) for name in _CREDENTIALS)
    anonymous = settings.model_copy(update=dict.fromkeys(_CREDENTIALS))
    with ExitStack() as stack:
        context, rows, delivered = None, [], None
        try:
            context = stack.enter_context(Context(anonymous))
        except (StackqualError, MachineFaultError) as error:
            yield problem("home", str(error), "Set STACKQUAL_HOME to a folder that you can write.")
        else:
            yield machine.home(settings.home)
            yield machine.sandbox(settings, probe)
            with context.database.read() as session:
                query = select(RepositoryRow).filter_by(local=False).order_by(RepositoryRow.key)
                rows = list(session.scalars(query))
                delivered = session.scalar(select(func.max(DeliveryRow.received_at)))

        github = None
        try:
            if is_set:
                client = stack.enter_context(closing(GitHub(settings)))
                yield from credentials.identity(settings, client)
                github = client
            else:
                yield credentials.NONE
        except (StackqualError, MachineFaultError) as error:
            yield credentials.unusable(error)
        yield serving.webhook(settings, github, is_set, delivered)
        yield serving.sign_in(settings)

        if context is None:
            return
        context.github = github
        if not rows:
            yield warning("repositories", "None is registered.", "Run `stackqual repo add`.")
        for row in rows:
            if github:
                yield from repositories.access(settings, github, row.name)
            yield from repositories.fetching(context, row)
