"""The ``stackqual`` program: its entry point and the list of its commands.

A command is a function whose docstring is its help. Each command imports the heavy libraries inside
its body, so that ``--help`` and completion start quickly. However the program ends, its exit code
is one of those in docs/reference/command-line.md.
"""

import gc
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from stackqual import logs
from stackqual.cli import admin, check, diff, help, repro, serve, status
from stackqual.cli.demo.command import demo
from stackqual.cli.help import PROGRAM, HelpCommand, HelpGroup, Sections
from stackqual.cli.init.command import init, schema
from stackqual.cli.options import INCONCLUSIVE, INTERRUPTED, PASS, WRONG_USE
from stackqual.cli.terminal import print_error
from stackqual.core.errors import MachineFaultError, StackqualError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


log = logging.getLogger(__name__)


SECTIONS: dict[str, dict[str, Callable[..., None]]] = {
    "Begin here": {
        "demo": demo,
        "init": init,
        "check": check.check,
    },
    "For a pull's author": {
        "stack": check.stack,
        "diff": diff.diff,
        "repro": repro.repro,
        "bisect": repro.bisect,
        "restack": check.restack,
        "status": status.status,
    },
    "For the service's operator": {
        "repo add": admin.add_repository,
        "repo list": admin.list_repositories,
        "doctor": admin.doctor,
        "serve": serve.serve,
        "repo share": admin.share_repository,
        "repo unshare": admin.unshare_repository,
        "token create": admin.create_token,
        "token list": admin.list_tokens,
        "token revoke": admin.revoke_token,
        "token resume": admin.resume_tokens,
        "token link": admin.print_sign_in_link,
        "audit": admin.audit,
        "gc": admin.gc,
        "backup": admin.create_backup,
        "restore": admin.restore_backup,
    },
    "For a fleet of several machines": {
        "migrate": serve.migrate,
        "scheduler": serve.scheduler,
        "worker": serve.worker,
    },
    "For your editor and shell": {
        "schema": schema,
        "completion": help.completion,
    },
}
"""Every command, grouped by who uses it, in the order in which ``--help`` lists them."""


def main() -> None:
    # At the default threshold, garbage collection takes a fifth of the start-up time.
    gc.set_threshold(50_000)
    _guard_output_streams()
    logs.log_warnings()
    # SIGTERM acts as Ctrl-C does, so either one ends the running commands and saves results.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(run(sys.argv[1:]))
    finally:
        logs.stop_logging()  # Celery breaks if a message is logged while Python exits.
        gc.freeze()  # Skip the final garbage collection, which takes longer than a small check.


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit code.

    This replaces Typer's own loop, which ends many errors with exit code 1. Here, 1 means FAIL.
    """
    try:
        program = typer.main.get_group(app)
        help.complete_if_asked(program)
        with program.make_context(PROGRAM, arguments) as context:
            program.invoke(context)
    except typer.Exit as end:
        return end.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except StackqualError as error:
        _report_error(str(error))
        return WRONG_USE
    except (MachineFaultError, OSError) as error:
        _report_error(_error_message(error))
        return INCONCLUSIVE
    except Exception as error:
        _report_error(
            f"stackqual could not finish because of a bug of its own: {error!r}", defect=error
        )
        return INCONCLUSIVE
    return PASS


def _error_message(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."


def _report_error(message: str, defect: Exception | None = None) -> None:
    if logs.is_structured():
        log.error("%s", message, exc_info=defect)
        return
    if defect:
        sys.stderr.write(logs.without_secrets("".join(traceback.format_exception(defect))))
    print_error(logs.without_secrets(message))


class _GuardedStream(io.FileIO):
    """A standard stream that discards all further output once a write has failed.

    The failure is an error only if it loses a result: that is, on standard output, and not because
    the reader has closed the pipe.
    """

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise OSError(error.errno, error.strerror, "standard output") from error
            return super().write(data)


def _guard_output_streams() -> None:
    """Keep the exit code the same if the reader closes the pipe early, as ``| head`` does.

    Otherwise Python would print a traceback, and Rich would exit with 1.
    """
    if sys.stdout:
        sys.stdout = _guarded_text_stream(1, "utf-8", "replace")  # JSON is UTF-8 in any locale.
    if sys.stderr:
        sys.stderr = _guarded_text_stream(2, sys.stderr.encoding, "backslashreplace")


def _guarded_text_stream(number: int, encoding: str, errors: str) -> io.TextIOWrapper:
    buffer = io.BufferedWriter(_GuardedStream(number, "w", closefd=False))
    return io.TextIOWrapper(buffer, encoding, errors, line_buffering=True)


class _Program(HelpGroup):
    def sections(self) -> Sections:
        leaves = self.leaves()
        return {heading: {n: leaves[n] for n in names} for heading, names in SECTIONS.items()}


def _print_version(context: typer.Context, asked: bool) -> None:
    if asked and not context.resilient_parsing:
        from importlib.metadata import version

        print(f"{PROGRAM} {version('stackqual')}")
        raise typer.Exit


def _top_level_options(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Qualify stacked pull requests.

    stackqual builds and tests each pull with and without its own change, on top of the pulls that
    it depends on. The verdict is PASS, FAIL or INCONCLUSIVE, with reasons.

    Examples:
      # See stackqual at work on a sample project.
      stackqual demo
      # In your own clone, write a policy and commit it to the target branch.
      stackqual init
      # Then qualify a branch.
      stackqual check
      # Every command has its own help page.
      stackqual check --help
    """


def _build_app() -> typer.Typer:
    program = typer.Typer(
        name=PROGRAM,
        cls=_Program,
        callback=_top_level_options,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    groups = {"": program}
    for name, description in (("repo", admin.REPO_HELP), ("token", admin.TOKEN_HELP)):
        groups[name] = typer.Typer(cls=HelpGroup, help=description)
        program.add_typer(groups[name], name=name)
    for section in SECTIONS.values():
        for words, function in section.items():
            group, _, name = words.rpartition(" ")
            groups[group].command(name, cls=HelpCommand)(function)
    return program


app = _build_app()
