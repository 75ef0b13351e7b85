"""The real bubblewrap, for tests that need it."""

import shutil
import subprocess
from functools import cache

import pytest

from tests.support.programs import program


def sandboxed():
    """The variables that make stackqual use the sandbox, or refuse to run."""
    if refusal := _refusal(program("bwrap", "bubblewrap")):
        pytest.skip(f"this machine forbids namespaces: {refusal}")
    return {"STACKQUAL_SANDBOX": "required"}


def sandboxed_if_possible():
    """For a test that is worth running either way."""
    works = (bwrap := shutil.which("bwrap")) and not _refusal(bwrap)
    return {"STACKQUAL_SANDBOX": "required" if works else "off"}


@cache
def _refusal(bwrap):
    # Not stackqual's own probe, or a bug in it would skip the tests that should find the bug.
    command = [bwrap, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr.strip() if done.returncode else None
