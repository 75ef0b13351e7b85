"""Finds what is misconfigured. It posts nothing to any repository."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from sqlalchemy import func, select

from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.github.client import GitHub
from stackqual.services.context import Context
from stackqual.services.doctor import credentials, machine, parts, repositories, serving
from stackqual.services.doctor.diagnoses import Diagnosis, problem, warning
from stackqual.services.fleet.deployment import check_service
from stackqual.settings import Settings, unknown_variables
from stackqual.store.tables import DeliveryRow, RepositoryRow

_CREDENTIALS = ("github_token", "github_app_id", "github_private_key_file")


def examine(settings: Settings, probe: Callable[[Settings], str | None]) -> Iterator[Diagnosis]:
    """``probe`` says why the sandbox is unavailable. One problem hides as few others as it can."""
    for name, advice in unknown_variables().items():
        yield warning("settings", f"{name} is no setting, and is ignored.", advice)
    yield machine.git_version()
    is_set = any(getattr(settings, name) for name in _CREDENTIALS)
    anonymous = settings.model_copy(update=dict.fromkeys(_CREDENTIALS))
    try:
        if settings.broker_url:
            check_service(settings)
    except StackqualError as error:
        yield problem("settings", str(error), "Correct that; `serve` refuses to start.")
    with ExitStack() as stack:
        context, rows, delivered = None, [], None
        try:
            context = stack.enter_context(Context(anonymous))
        except (StackqualError, MachineFaultError) as error:
            yield _unopened(settings, error)
        else:
            yield machine.home(settings.home)
            yield machine.sandbox(settings, probe)
            yield from parts.stores(context)
            yield from parts.processes(context)
            with context.database.read() as session:
                query = select(RepositoryRow).filter_by(local=False).order_by(RepositoryRow.key)
                rows = list(session.scalars(query))
                delivered = session.scalar(select(func.max(DeliveryRow.received_at)))
        yield from parts.broker(settings)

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


def _unopened(settings: Settings, error: Exception) -> Diagnosis:
    if "STACKQUAL_BLOB_URL" in str(error):
        return problem("blob store", str(error), "Correct it, and run this again.")
    if settings.database_url and not isinstance(error.__cause__, OSError):
        return problem("database", str(error), "Check STACKQUAL_DATABASE_URL and the server.")
    return problem("home", str(error), "Set STACKQUAL_HOME to a folder that you can write.")
