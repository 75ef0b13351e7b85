"""The branches that a shell offers for PULL."""

import re
from pathlib import Path

import typer

from stackqual.domain.errors import MachineFaultError


def branch_names(context: typer.Context) -> list[str]:
    """Bash puts a name on the line unquoted, so only those that mean nothing to it are offered."""
    from stackqual.git.branch_names import local_branches

    try:
        names = local_branches(Path(context.params.get("repo") or "").expanduser())
    except (MachineFaultError, OSError):
        return []
    return [name for name in names if re.fullmatch(r"[\w@%+=,./-]+", name)]
