"""A policy's commands, and how placeholders get their values without becoming shell code."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence

from stackqual.core.text import listed

Command = str | tuple[str, ...]
"""A string goes to ``sh -c``; a list is an argument vector."""

PLACEHOLDERS = ("tree", "base", "input", "output", "magnitude", "changed")

# ``${name}`` is a shell variable, not a placeholder.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_SHELL_TOKEN = re.compile(rf"{_PLACEHOLDER.pattern}|\\['\"\\()$]|\$\(|['\"()]")
_SEPARATOR = re.compile(r"(?<!\\)[;&|()`\n]")
_NOT_A_PROGRAM = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?|!|if|then|else|do|while|until")
_STARTS_THE_NEXT = re.compile(
    r"env|exec|nice|time|timeout|xargs|(ba|da|z)?sh|node|perl|python[\d.]*|ruby"
)


def placeholders(command: Command) -> set[str]:
    words = [command] if isinstance(command, str) else command
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def check_placeholders(command: Command, offered: Collection[str], key: str = "") -> None:
    """Refuse a placeholder that has no value here, which the program would receive literally."""
    where = f" in {key}" if key else ""
    if unfilled := placeholders(command).intersection(PLACEHOLDERS).difference(offered):
        others = listed((f"{{{name}}}" for name in offered), last="or")
        hint = f"use {others}" if others else "leave it out"
        raise ValueError(f"has {{{min(unfilled)}}}{where}, where it has no value; {hint}")
    words = () if isinstance(command, str) else command
    if any(word != "{changed}" and "changed" in placeholders(word) for word in words):
        raise ValueError(f"has {{changed}} inside a word{where}; make it a word of its own")


def programs(command: Command) -> set[str]:
    """The machine's own programs and scripts that a command starts, from PATH or by full path."""
    found = set()
    for words in (
        map(str.split, _SEPARATOR.split(command)) if isinstance(command, str) else [command]
    ):
        for word in (w.strip("'\"") for w in words if not _NOT_A_PROGRAM.fullmatch(w)):
            if re.fullmatch(r"/[^{\0]+|[\w.+-]+", word):
                found.add(word)
            if not _STARTS_THE_NEXT.fullmatch(word.rpartition("/")[2]):
                break
    return found


def paths_set_by(command: Command) -> set[tuple[str, str]]:
    """The variables that the command sets to an absolute path, as in ``make CC=/opt/bin/gcc``."""
    text = command if isinstance(command, str) else " ".join(command)
    return set(re.findall(r"""\b(\w+)=['"]?((?:[^\s'";=]*:|-[BIL])?/[^\s'";\0]+)""", text))


def expand(command: Command, values: Mapping[str, str], changed: Sequence[str] = ()) -> list[str]:
    """The argument vector to run. Braces that name no value are left alone."""
    files = [f"./{path}" if path.startswith("-") else path for path in changed]
    if isinstance(command, str):
        return ["/bin/sh", "-c", _script(command, values, bool(files)), "sh", *files]
    argv: list[str] = []
    for word in command:
        if files and word == "{changed}":
            argv += files
        else:
            argv.append(_PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), word))
    return argv


def _script(command: str, values: Mapping[str, str], has_files: bool) -> str:
    """Fill in the placeholders of a shell script.

    A value that needs quoting is passed in a variable, because pasted quotes would break out of the
    author's own quotes.
    """
    variables: dict[str, str] = {}
    nesting = [""]

    def reference(variable: str) -> str:
        return {'"': variable, "'": f"'\"{variable}\"'"}.get(nesting[-1], f'"{variable}"')

    def replace(match: re.Match[str]) -> str:
        token, name = match[0], match[1]
        if name == "changed" and has_files:
            return reference("$@")
        if name in values:
            if shlex.quote(values[name]) == values[name]:
                return values[name]
            variables[f"_stackqual_{name}"] = values[name]
            return reference(f"${{_stackqual_{name}}}")
        inside = nesting[-1]
        if token == inside or (inside == "'" and token == "\\'"):
            nesting.pop()
        elif inside != "'" and (token == "$(" or (token == "(" and inside != '"')):
            nesting.append(")")
        elif token in ("'", '"') and inside not in ("'", '"'):
            nesting.append(token)
        return token

    script = _SHELL_TOKEN.sub(replace, command)
    return "".join(f"{name}={shlex.quote(value)}; " for name, value in variables.items()) + script
