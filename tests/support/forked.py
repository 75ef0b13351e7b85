"""The real command line in a process of its own, forked from one that has done its imports."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_PRELOADED = [
    __name__,
    "alembic.command",
    "celery.app.amqp",
    "celery.app.control",
    "celery.app.events",
    "celery.backends.base",
    "celery.concurrency.solo",
    "celery.events",
    "celery.loaders.app",
    "celery.worker.autoscale",
    "celery.worker.components",
    "celery.worker.consumer",
    "celery.worker.consumer.delayed_delivery",
    "celery.worker.strategy",
    "celery.worker.worker",
    "kombu.transport.memory",
    "rapidfuzz.distance",
    "stackqual.gates.formats.elf.comparison",
    "stackqual.gates.formats.numbers.changes",
    "stackqual.gates.tests.execution",
    "stackqual_workers.lifetime",
    "stackqual_workers.tasks",
]


def preload(*modules):
    """Only until the first fork."""
    _PRELOADED.extend(modules)


def fork(arguments, cwd, env, streams):
    _FORKS.set_forkserver_preload([*_PRELOADED, "tests.support.warm"])
    process = _FORKS.Process(target=_main, args=([*map(str, arguments)], cwd, env, streams))
    process.start()
    return process


def run_forked(arguments, cwd, env, stdin=""):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin)
        process = fork(arguments, cwd, env, streams)
        try:
            process.join()
        finally:
            process.kill()
        out, err = (path.read_text() for path in streams[1:])
        return subprocess.CompletedProcess(arguments, process.exitcode, out, err)


def _main(arguments, cwd, env, streams):
    from stackqual.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.argv = ["stackqual", *arguments]
    main()
