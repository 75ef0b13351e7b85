"""The value types that policy keys share."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StrictBool,
    StrictInt,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)
from pydantic_core.core_schema import no_info_before_validator_function

from stackqual.domain.commands import Command, check_placeholders
from stackqual.domain.patterns import check_branches, check_paths, check_regex
from stackqual.domain.records import Record
from stackqual.domain.wording import suggestion

_SIZE = r"^[0-9]*\.?[0-9]+ ?(([KkMmGgTt][Ii]?)?[Bb])?$"
PROCESSES, DISK = 20_000, ByteSize(512 * 1024**3)


class Table(Record):
    """One table of the policy. A key that it does not know is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _command(value: object) -> object:
    words = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(word, str) and "\0" not in word for word in words):
        raise ValueError('should be a string or a list of strings, as in ["make", "-j2"]')
    if not words or not str(words[0]).strip():
        raise ValueError("is empty; name the program to run")
    if any("\xa0" in str(word) for word in words):
        raise ValueError("holds a no-break space, as pasted text may; type a plain one")
    return value


def _size(value: object) -> object:
    if isinstance(value, bool) or not re.match(_SIZE, str(value)) or isinstance(value, float):
        raise ValueError('should be a size, as in "8GiB"')
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _one_or_more(many: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [many["items"], many]}


def _text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _in_an_empty_folder(command: Command) -> Command:
    check_placeholders(command, ())
    return command


OneOrMore = GetPydanticSchema(
    lambda source, inner: no_info_before_validator_function(_listed, inner(source)),
    lambda schema, inner: _one_or_more(inner(schema)),
)
"""Marks a list for which a single value may stand."""

_WORDS = {"type": "array", "items": {"type": "string"}, "minItems": 1}
Run = Annotated[
    Command,
    BeforeValidator(_command),
    WithJsonSchema({"anyOf": [{"type": "string", "minLength": 1}, _WORDS]}),
]
Regex = Annotated[str, StringConstraints(min_length=1), AfterValidator(check_regex)]
Word = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$")]
Words = Annotated[tuple[Word, ...], OneOrMore]
Patterns = Annotated[Words, AfterValidator(check_paths)]
_SomeWords = Annotated[tuple[Word, ...], Field(min_length=1), OneOrMore]
Globs = Annotated[_SomeWords, AfterValidator(check_paths)]
Branches = Annotated[_SomeWords, AfterValidator(check_branches)]
Text = Annotated[
    str,
    StringConstraints(pattern=r"^[^\x00]*$"),
    BeforeValidator(_text),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Texts = Annotated[tuple[Text, ...], Field(min_length=1), OneOrMore]
Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600, strict=True)]
Size = Annotated[
    ByteSize,
    Field(gt=0),
    BeforeValidator(_size),
    WithJsonSchema(
        {"anyOf": [{"type": "string", "pattern": _SIZE}, {"type": "integer", "minimum": 1}]}
    ),
]
When = dict[str, Texts]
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

    exit: Annotated[tuple[Annotated[StrictInt, Field(ge=1, le=255)], ...], OneOrMore] = ()
    """The exit statuses that it may have."""
    output: Regex | None = None
    """A regex that its output must match."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.exit and self.output is None:
            raise ValueError("needs exit or output, as in { exit = 3 }")
        return self


class Limits(Table):
    """How a build's or a gate's commands are run."""

    env: dict[Identifier, Text] = Field(default_factory=dict)
    """Further environment variables."""
    timeout: Seconds = 3600
    """Seconds for each command."""
    memory: Size | None = None
    """Resident memory of a command and its children, as in "8GiB". By default there is no limit."""
    output_limit: Size = ByteSize(2 * 1024**3)
    """The size of a command's log, and of its output, as in "2GiB" or in bytes."""
    processes: Annotated[StrictInt, Field(ge=1, le=4_000_000)] = Field(
        PROCESSES, exclude_if=lambda number: number == PROCESSES
    )
    """In the sandbox: how many processes and threads a command may have at once."""
    disk: Size = Field(DISK, exclude_if=lambda size: size == DISK)
    """In the sandbox: the size of all the files that a command writes, as in "1TiB"."""
    infrastructure: Match | None = None
    """Such a run is the machine's fault, not the change's."""
    sanitizers: StrictBool = True
    """Whether a sanitizer's report makes a run a crash, whatever its exit status."""
    network: StrictBool = False
    """Whether the sandbox lets commands use the machine's network."""
    fingerprint: Annotated[Run, AfterValidator(_in_an_empty_folder)] | None = None
    """A command, run in an empty folder, whose output keys the results."""
    worker: Words = ()
    """Labels that the worker must have."""
