"""The value types that policy keys share."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from stackqual.domain.commands import Command
from stackqual.domain.records import Record
from stackqual.domain.wording import suggestion


class Table(Record):
    """One table of the policy. A key that it does not know is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _command(value: object) -> object:
    words = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(word, str) and "\0" not in word for word in words):
        raise ValueError('should be a string or a list of strings, as in ["make", "-j2"]')
    if not words or not str(words[0]).strip():
        raise ValueError("is empty; name the program to run")
    return value


def _regex(pattern: str) -> str:
    try:
        compiled = re.compile(pattern.encode())
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from error
    if compiled.search(b""):
        raise ValueError("matches empty output, and so every run; make it name some text")
    return pattern


def _not_negated(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if any(pattern.startswith("!") for pattern in patterns):
        raise ValueError("cannot leave paths out with !; list those that it should match")
    return patterns


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


Run = Annotated[Command, BeforeValidator(_command)]
Regex = Annotated[str, AfterValidator(_regex)]
Word = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$")]
Words = Annotated[tuple[Word, ...], BeforeValidator(_listed)]
Globs = Annotated[Words, Field(min_length=1), AfterValidator(_not_negated)]
Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$"), BeforeValidator(_text)]
Env = dict[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]\w*$")], Text]
Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600, strict=True)]
Size = Annotated[ByteSize, Field(gt=0)]
When = dict[str, Annotated[tuple[Text, ...], BeforeValidator(_listed), Field(min_length=1)]]
"""Matrix cells, by the values that each named axis may have."""


def applies(when: When | None, cell: Mapping[str, str]) -> bool:
    return all(cell.get(axis) in values for axis, values in (when or {}).items())


def check_cells(when: When | None, matrix: Mapping[str, Sequence[str]]) -> None:
    """A misspelt cell would switch off what it limits."""
    for axis, values in (when or {}).items():
        if axis not in matrix:
            raise ValueError(f"has no matrix axis {axis} for `when`. {suggestion(axis, matrix)}")
        for value in values:
            if value not in matrix[axis]:
                hint = suggestion(value, matrix[axis])
                raise ValueError(f"has no cell with {axis}={value} for `when`. {hint}")


class Match(Table):
    """Recognises a run by its exit status or its output. Given both, it needs both."""

    exit: Annotated[tuple[Annotated[int, Field(ge=1, le=255)], ...], BeforeValidator(_listed)] = ()
    output: Regex | None = None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.exit and self.output is None:
            raise ValueError("needs exit or output, as in { exit = 3 }")
        return self


class Limits(Table):
    """How a build's or a gate's commands are run."""

    env: Env = Field(default_factory=dict)
    timeout: Seconds = 3600
    memory: Size | None = None
    output_limit: Size = ByteSize(2 * 1024**3)
    infrastructure: Match | None = None
    sanitizers: bool = True
    """Whether a sanitizer's report makes a run a crash, whatever its exit status."""
    network: bool = False
    """Whether the sandbox lets commands use the machine's network."""
    fingerprint: Run | None = None
    worker: Words = ()
