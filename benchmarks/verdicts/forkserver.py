"""Runs a stackqual program many times, and pays for its imports once.

The program's own interpreter runs this file. It reads one request a line, runs the console script's
entry point in a forked process, and prints the exit status. Only imports are shared between runs.
"""

import gc
import importlib
import json
import os
import signal
import sys
import time
import traceback
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NoReturn

_LEARNING_RUNS = 3


def serve() -> None:
    [script] = entry_points(group="console_scripts", name="stackqual")
    main = script.load()
    for count, line in enumerate(sys.stdin):
        request = json.loads(line)
        imported = Path(request["streams"], "modules")
        if not (child := os.fork()):
            _run(main, request, imported)
        status = _wait(child, request["timeout"])
        if count < _LEARNING_RUNS and imported.exists():
            for name in imported.read_text().split():
                with suppress(ImportError):  # Alembic loads its scripts under invented names.
                    importlib.import_module(name)
            gc.collect()
            gc.freeze()  # A collection in a fork would copy every page.
        print(json.dumps(status), flush=True)


def _run(main: Any, request: dict[str, Any], imported: Path) -> NoReturn:
    status = 70
    try:
        os.chdir(request["cwd"])
        os.environ.clear()
        os.environ.update(request["env"])
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number, name in ((1, "out"), (2, "err")):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            os.dup2(os.open(Path(request["streams"], name), flags, 0o644), number)
        sys.argv = ["stackqual", *request["arguments"]]
        known = set(sys.modules)
        try:
            main()
        except SystemExit as end:
            status = int(end.code or 0)
        imported.write_text(" ".join(name for name in list(sys.modules) if name not in known))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _wait(child: int, seconds: float) -> int | None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        time.sleep(0.01)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return None


if __name__ == "__main__":
    serve()
