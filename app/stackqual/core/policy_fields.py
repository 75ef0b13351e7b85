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

from stackqual.core.commands import Command, check_placeholders
from stackqual.core.patterns import check_branches, check_paths, check_regex
from stackqual.core.records import Record
from stackqual.core.text import suggestion

_SIZE = r"^[0-9]*\.?[0-9]+ ?(([KkMmGgTt][Ii]?)?[Bb])?$"
_PROCESSES, _DISK = 20_000, ByteSize(512 * 1024**3)


class Table(Record):
    """One table of the policy. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _command(value: object) -> object:
    words = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(word, str) and "\0" not in word for word in words):
        raise ValueError('should be a string or a list of strings, as in ["make", "-j2"]')
    if not words or not str(words[0]).strip():
        raise ValueError("is empty; name the program to run")
    if any("\xa0" in str(word) for word in words):
        raise ValueError("contains a no-break space, perhaps from pasting; type a plain space")
    return value


def _size(value: object) -> object:
    if isinstance(value, bool) or not re.match(_SIZE, str(value)) or isinstance(value, float):
        raise ValueError('should be a size, as in "8GiB"')
    return value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _one_or_more(many: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [many["items"], many]}


def _text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _without_placeholders(command: Command) -> Command:
    check_placeholders(command, ())
    return command


OneOrMore = GetPydanticSchema(
    lambda source, inner: no_info_before_validator_function(_as_list, inner(source)),
    lambda schema, inner: _one_or_more(inner(schema)),
)
"""Marks a list that may also be written as a single value."""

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
"""Selects matrix cells, by listing the values that each named axis may have."""


def applies(when: When | None, cell: Mapping[str, str]) -> bool:
    """Whether ``when`` selects this cell."""
    return all(cell.get(axis) in values for axis, values in (when or {}).items())


def check_cells(when: When | None, matrix: Mapping[str, Sequence[str]]) -> None:
    """Refuse an unknown axis or value, since a misspelling would switch off the entry."""
    for axis, values in (when or {}).items():
        if axis not in matrix:
            raise ValueError(f"has no matrix axis {axis} for `when`. {suggestion(axis, matrix)}")
        for value in values:
            if value not in matrix[axis]:
                hint = suggestion(value, matrix[axis])
                raise ValueError(f"has no cell with {axis}={value} for `when`. {hint}")


class Match(Table):
    """Recognises a run by its exit status or its output. If both are given, both must match."""

    exit: Annotated[tuple[Annotated[StrictInt, Field(ge=1, le=255)], ...], OneOrMore] = ()
    """The exit statuses that match."""
    output: Regex | None = None
    """A regex that the run's output must match."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.exit and self.output is None:
            raise ValueError("needs exit or output, as in { exit = 3 }")
        return self


class Limits(Table):
    """How a build's or a gate's commands are run."""

    env: dict[Identifier, Text] = Field(default_factory=dict)
    """Extra environment variables for the commands."""
    timeout: Seconds = 3600
    """How many seconds each command may run. In an item gate, the limit applies to each item; in a
    benchmark, to each run."""
    memory: Size | None = None
    """The limit on the resident memory of a command and its children, such as "8GiB". By default
    there is no limit."""
    output_limit: Size = ByteSize(2 * 1024**3)
    """The limit on the size of a command's log, and on the size of its output, such as "2GiB" or a
    number of bytes."""
    processes: Annotated[StrictInt, Field(ge=1, le=4_000_000)] = Field(
        _PROCESSES, exclude_if=lambda number: number == _PROCESSES
    )
    """In the sandbox: how many processes and threads a command may have at once."""
    disk: Size = Field(_DISK, exclude_if=lambda size: size == _DISK)
    """In the sandbox: the limit on the total size of the files that a command writes, such as
    "1TiB"."""
    infrastructure: Match | None = None
    """Recognises a run that failed because of the machine and not the change, as in `{ exit = 75,
    output = 'regex' }`. If both keys are given, both must match."""
    sanitizers: StrictBool = True
    """Whether a sanitizer's report makes a run `crashed`, even if it exits 0. Turn it off for tests
    that provoke a report on purpose."""
    network: StrictBool = False
    """Whether the sandbox lets commands use the machine's network."""
    fingerprint: Annotated[Run, AfterValidator(_without_placeholders)] | None = None
    """A command that describes the machine, such as `cc --version`. It runs in an empty folder, and
    results are reused only while its output stays the same. A build's fingerprint also applies to
    the gates that use the build."""
    worker: Words = ()
    """The labels that a worker must have in order to run the commands."""
