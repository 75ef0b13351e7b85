"""Folders that ship beside the code."""

from pathlib import Path


def resource(name: str) -> Path:
    """The folder's path: inside the package in a wheel, and at the top level in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parents[1] / name
