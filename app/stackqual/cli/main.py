"""The ``stackqual`` program. Commands import the heavy libraries only once they run."""

import gc
import io
import logging
import signal
import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer

from stackqual import logs
from stackqual.cli import (
    admin,
    doctor,
    failures,
    fleet,
    init,
    local,
    restack,
    schema,
    service,
    status,
    upkeep,
)
from stackqual.cli.options import INCONCLUSIVE, WRONG_USE
from stackqual.cli.terminal import complain
from stackqual.domain.errors import MachineFaultError, StackqualError

log = logging.getLogger(__name__)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(service.demo)
app.command()(local.check)
app.command()(local.stack)
app.command()(status.status)
app.command()(failures.repro)
app.command()(failures.bisect)
app.command()(restack.restack)
app.command()(service.serve)
app.command()(doctor.doctor)
app.command()(admin.audit)
app.add_typer(init.commands)
app.add_typer(schema.commands)
app.add_typer(fleet.commands)
app.add_typer(upkeep.commands)
app.add_typer(admin.repo, name="repo")
app.add_typer(admin.token, name="token")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"stackqual {version('stackqual')}")
        raise typer.Exit


@app.callback()
def stackqual(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Qualify stacked pull requests: PASS, FAIL or INCONCLUSIVE, with reasons."""


def _report(error: Exception, *, expected: bool) -> None:
    if logs.is_structured():
        log.error("%s", error, exc_info=None if expected else error)
    elif expected:
        complain(logs.without_secrets(str(error)))
    else:
        sys.stderr.write(logs.without_secrets("".join(traceback.format_exception(error))))


def main() -> None:
    gc.set_threshold(50_000)  # At the default, collections are a fifth of the time to start.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # JSON is UTF-8 in any locale.
    logs.log_warnings()
    # However it is told to stop, it ends its commands and keeps their results.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        app()
    except StackqualError as error:
        _report(error, expected=True)
        sys.exit(WRONG_USE)
    except (MachineFaultError, OSError) as error:
        _report(error, expected=True)
        sys.exit(INCONCLUSIVE)
    except Exception as error:
        # Python's own status would be 1, which here means that the pull failed.
        _report(error, expected=False)
        sys.exit(INCONCLUSIVE)
    finally:
        logs.stop_logging()  # Celery breaks on a message that comes as Python exits.
        gc.freeze()  # Spares a last collection, which takes longer than a small check.
