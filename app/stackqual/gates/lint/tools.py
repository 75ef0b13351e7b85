"""What is known of particular linters: how to make them name lines, and when they stop early."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from stackqual.domain.commands import Command

_WORD = re.compile(r"""(?:[^\s'"]|'[^']*'|"[^"]*")+""")
_QUOTED = re.compile(r"""'[^']*'|"[^"`$]*\"""")
_SEVERAL_STEPS = re.compile(r"[;&|`(\n<>]")
_STARTER = re.compile(r"!|env|exec|nice|timeout|[\d.]+[smh]?|\w+=.*|python[\d.]*|-m|uvx?|run|npx")
_PROGRAM = re.compile(r"(?:.*bin/)?(.*?)(?:-\d+)?")
_GREP_FLAGS = re.compile(r"-[EFHIPRhilnqrsw]+")
_COUNT = re.compile(r"^Found (\d+) errors?\b", re.MULTILINE)
_ANY_STOP = (
    r"^Traceback |INTERNAL ERROR|panicked at|: fatal error: "
    r"|^(?i:(?:[^\s:]+: )?(?:fatal |internal )?error:)"  # One that has no line.
)
_LIMITING = re.compile("error-limit|max-warnings")

_EXHAUSTIVE: dict[str, tuple[Collection[int], str]] = {
    "black": ({1}, "would fail to reformat"),
    "clang-format": ({1}, "too many errors"),
    "clang-tidy": ({1}, r"^Error while processing|\[clang-diagnostic-error\]"),
    "eslint": ({1}, "Parsing error"),
    "flake8": ({1}, r": E9\d\d "),
    "mypy": ({1}, "prevented further checking|Skipping most remaining errors"),
    "pylint": (range(2, 32, 2), r": [EF]0\d\d\d: (?:Parsing|Cannot import)"),
    "ruff": ({1}, r"invalid-syntax|SyntaxError|\bE902\b"),
    "shellcheck": ({1}, r"\bSC107[23]\b"),
}
"""Tools that list every error: their exit status when they have, and how they say they have not."""


@dataclass(frozen=True)
class Linter:
    name: str | None
    """None for a command of several steps, where one that fails may keep the next from running."""
    detailed: Command
    """The same check, made to say which lines it objects to."""

    @classmethod
    def of(cls, command: Command) -> "Linter":
        if isinstance(command, str) and _SEVERAL_STEPS.search(_QUOTED.sub("", command.strip())):
            return cls(None, command)
        words = _WORD.findall(command) if isinstance(command, str) else list(command)
        names = [found[1] if (found := _PROGRAM.fullmatch(word)) else word for word in words]
        at = next((at for at, name in enumerate(names) if not _STARTER.fullmatch(name)), 0)
        name, start, rest = names[at], words[: at + 1], words[at + 1 :]
        if any(map(_LIMITING.search, rest)):
            return cls(None, command)
        if name == "ruff" and rest[:1] == ["format"] and "--diff" not in rest:
            rest.insert(1, "--diff")
        elif name == "black" and "--diff" not in rest:
            rest.insert(0, "--diff")
        elif name == "grep":
            flags = (re.sub("[hlq]", "n", w) if _GREP_FLAGS.fullmatch(w) else w for w in rest)
            rest = ["-Hn", *flags]
        else:
            return cls(name, command)
        return cls(name, " ".join(start + rest) if isinstance(command, str) else (*start, *rest))

    @property
    def is_exhaustive(self) -> bool:
        return self.name in _EXHAUSTIVE

    def listed_all(self, status: int, printed: str, errors: int) -> bool:
        """Whether this run is known to have reached its end, with that many errors read."""
        if self.name not in _EXHAUSTIVE:
            return False
        statuses, stop = _EXHAUSTIVE[self.name]
        return (
            status in statuses
            and not re.search(f"{stop}|{_ANY_STOP}", printed, re.MULTILINE)
            and all(count == str(errors) for count in _COUNT.findall(printed))
        )
