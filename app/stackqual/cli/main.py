"""The ``stackqual`` program. However it ends, the exit code is one that the manual gives."""

import gc
import logging
import signal
import sys
import traceback

import typer

from stackqual import logs
from stackqual.cli import completion
from stackqual.cli.commands import app
from stackqual.cli.options import INCONCLUSIVE, INTERRUPTED, PASS, WRONG_USE
from stackqual.cli.parser import PROGRAM
from stackqual.cli.streams import outlive_readers
from stackqual.cli.terminal import complain
from stackqual.domain.errors import MachineFaultError, StackqualError

log = logging.getLogger(__name__)


def main() -> None:
    gc.set_threshold(50_000)  # At the default, collections are a fifth of the time to start.
    outlive_readers()
    logs.log_warnings()
    # However it is told to stop, it ends its commands and keeps their results.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(run(sys.argv[1:]))
    finally:
        logs.stop_logging()  # Celery breaks on a message that comes as Python exits.
        gc.freeze()  # Spares a last collection, which takes longer than a small check.


def run(arguments: list[str]) -> int:
    """In place of Typer's own loop, which like Python ends many an error with 1, our FAIL."""
    try:
        program = typer.main.get_group(app)
        completion.answer_the_shell(program)
        with program.make_context(PROGRAM, arguments) as context:
            program.invoke(context)
    except typer.Exit as end:
        return end.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except StackqualError as error:
        _report(str(error))
        return WRONG_USE
    except (MachineFaultError, OSError) as error:
        _report(_described(error))
        return INCONCLUSIVE
    except Exception as error:
        _report(f"stackqual has a defect, and could not finish: {error!r}", defect=error)
        return INCONCLUSIVE
    return PASS


def _described(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."


def _report(message: str, defect: Exception | None = None) -> None:
    if logs.is_structured():
        log.error("%s", message, exc_info=defect)
        return
    if defect:
        sys.stderr.write(logs.without_secrets("".join(traceback.format_exception(defect))))
    complain(logs.without_secrets(message))
