"""Programs that some tests need and a fresh machine may lack."""

import os
import shutil

import pytest

LLVM = "/usr/lib/llvm-22/bin"


def missing(what, install):
    """Skip the test, or fail it under CI, where everything is meant to be installed."""
    message = f"{what} is missing; install it with: {install}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def program(name, package, folder=None):
    return shutil.which(name, path=folder) or missing(name, f"apt-get install {package}")


def llvm(name):
    return program(name, "lld-22" if name == "ld.lld" else "llvm-22", LLVM)
