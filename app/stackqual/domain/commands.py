"""A policy's commands, and how values get into them without ever becoming code."""

import re
import shlex
from collections.abc import Mapping, Sequence

Command = str | tuple[str, ...]
"""A string goes to ``sh -c``; a list is an argument vector."""

# ``${name}`` belongs to the shell.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_SHELL_TOKEN = re.compile(rf"{_PLACEHOLDER.pattern}|\\['\"\\()$]|\$\(|['\"()]")
_PROGRAM = re.compile(r"(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*([\w/.+-]+)(?![^\s;&|)])")


def placeholders(command: Command) -> set[str]:
    words = [command] if isinstance(command, str) else command
    return {name for word in words for name in _PLACEHOLDER.findall(word)}


def programs(command: Command) -> set[str]:
    """The machine's own programs that a command starts: names on PATH and absolute paths."""
    words = _PROGRAM.findall(command) if isinstance(command, str) else command[:1]
    return {word for word in words if "{" not in word and (word[0] == "/" or "/" not in word)}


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
    """Pass odd values as variables: pasted quotes would break out of the author's own quotes."""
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
