"""Folders that ship beside the code."""

from pathlib import Path


def resource(name: str) -> Path:
    """A wheel holds the folder inside the package; a checkout has it at the top level."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parents[1] / name
