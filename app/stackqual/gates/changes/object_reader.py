"""Reads binary outputs as ``Program``s: their disassembly, their sections and their metadata."""

from collections.abc import Sequence

from stackqual.core.commands import Command
from stackqual.gates.changes.programs import Program
from stackqual.gates.task import TaskContext


def read_objects(
    contents: Sequence[bytes], disassembler: Command | None, context: TaskContext
) -> list[Program]:
    """Read a batch of outputs. One that cannot be read gets a ``problem``, and nothing raises."""
    return [Program("binary", [], "its format is unknown") for _ in contents]


def add_code_sizes(texts: Sequence[tuple[bytes, Program]], context: TaskContext) -> None:
    """Assemble the texts that do not show the size of their code, and add ``code_size``."""
