from sqlalchemy.orm import Session

from stackqual.services.context import Context


def due(context: Context, session: Session) -> bool:
    return False


def run(context: Context) -> None:
    pass
