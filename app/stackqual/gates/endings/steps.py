"""One command of a suite's script, and whether it may run tests.

A program that is not known here may, since a wrong guess the other way could hide a break.
"""

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from stackqual.domain.wording import cut

ASSIGNMENT = re.compile(r"(?:[A-Za-z_]\w*)(?:\[\S*\])?\+?=")
_PASSES_ON = re.compile(r"env|exec|nice|time|timeout|stdbuf|xvfb-run|npx|sudo|nohup|command|ccache")
_OPTION = re.compile(r"-.*|[\d.]+[smhd]?")
_RUNS_IN_ENVIRONMENT = ("uv", "poetry", "pipenv", "pdm", "conda", "bundle", "coverage")
_UTILITY = re.compile(
    r":|\[\[?|true|false|test|echo|printf|cat|tee|cp|mv|rm|ln|touch|chmod|[ef]?grep|sed|[gm]?awk"
    r"|cut|tr|wc|sort|uniq|head|tail|basename|dirname|realpath|readlink|pwd|date|expr|let|seq|ls"
    r"|od|sleep|p?kill|killall|wait|read|shift|set|shopt|trap|export|unset|local|declare|readonly|ulimit"
    r"|umask|getopts|continue|break|return|exit|uname|nproc|tput|mktemp|rmdir|tar|gzip|jq|xsltproc"
    r"|\S*(?:junit-?(?:report|merge|parser)|2junit|tap-x?j?unit)"
)
_PREPARES = re.compile(
    r"cd|pushd|popd|mkdir|which|type|hash|git|(?:[\w.-]+-)?(?:g?cc|[cg]\+\+|clang(?:\+\+)?|gfortran"
    r"|ar|ld|ranlib|strip)(?:-[\d.]+)?|nvcc|hipcc|javac|rustc|tsc|pip[\d.]*|venv|compileall|ruff"
    r"|flake8|mypy|black|pylint|eslint|prettier|shellcheck|gcovr?|lcov|genhtml|aclocal|auto\w+"
    r"|install|pkg-config|\$\{?(?:CC|CXX|FC|LD)\b.*"
)
_BUILD_TOOL = re.compile(r"g?make|ninja|cmake|meson|cargo|go|npm|yarn|pnpm|mvnw?|gradlew?|bazel|uv")
_BUILD_GOAL = re.compile(
    r"all|(?:dist)?clean|install|ci|sync|setup|compile|generate|vet|fmt|clippy|fetch|assemble|lint"
    r"|(?:build|compile)(?:[-_:].*)?|.*[-_:]build"
)
_TAKES_A_VALUE = ("-C", "-f", "-o", "-W", "-I", "--directory", "--file")
_PREPARING_NAME = re.compile(
    r"(?:build|compile|configure|bootstrap|setup|prepare|install|gen(?:erate)?|activate|env)"
    r"(?![a-z])(?!.*(?:and|run))"
)
INTERPRETER = re.compile(r"(?:ba|da|z|k)?sh|python[\d.]*|node|perl|ruby|lua")


@dataclass(frozen=True, eq=False)
class Step:
    words: tuple[str, ...]
    text: str
    folder: str
    """Its working folder, from the root of the tree."""

    @cached_property
    def argv(self) -> tuple[str, ...]:
        """From the program that does the work, after variables and such wrappers as ``env``."""
        at, words, wrapped = 0, self.words, False
        while at < len(words):
            word, following = posixpath.basename(words[at]), words[at + 1 : at + 2]
            if word == "command" and following == ("-v",):
                return ("type", *words[at + 2 :])
            if (word in _RUNS_IN_ENVIRONMENT and following in (("run",), ("exec",))) or (
                word.startswith("python") and following == ("-m",)
            ):
                at, wrapped = at + 1, True
            elif _PASSES_ON.fullmatch(word):
                wrapped = True
            elif not (ASSIGNMENT.match(words[at]) or (wrapped and _OPTION.fullmatch(words[at]))):
                break
            at += 1
        return words[at:]

    @property
    def program(self) -> str:
        return posixpath.basename(self.argv[0]) if self.argv else ":"

    @property
    def operands(self) -> list[str]:
        """For a build tool, its goals."""
        return [
            word
            for before, word in pairwise(self.argv)
            if not (_OPTION.fullmatch(word) or ASSIGNMENT.match(word) or before in _TAKES_A_VALUE)
            and not (before in ("-j", "-l") and "$" in word)
        ]

    @property
    def is_make(self) -> bool:
        return self.program in ("make", "gmake")

    @property
    def builds(self) -> bool:
        """It starts Make or Ninja, which say so when they fail."""
        is_cmake = self.program == "cmake" and "--build" in self.argv
        return self.is_make or is_cmake or self.program == "ninja"

    @cached_property
    def is_utility(self) -> bool:
        is_own = bool(self.argv) and "/" in self.argv[0] and not self.argv[0].startswith("/usr/bin")
        is_find = self.program == "find" and not any("exec" in word for word in self.argv)
        is_cmake = self.program == "cmake" and self.argv[1:2] == ("-E",)
        return (
            (not is_own and bool(_UTILITY.fullmatch(self.program)))
            or is_find
            or (is_cmake and self.argv[2:3] not in (("env",), ("chdir",), ("time",)))
        )

    @cached_property
    def prepares(self) -> bool:
        """It builds, installs or lints, so no failing test can be why it failed."""
        program, operands = self.program, self.operands
        if self.argv[1:] in (("--version",), ("--help",)):
            return True
        if program == "cmake":
            words = self.argv
            targets = [b for a, b in pairwise(words) if a in ("--target", "-t")]
            return not {"-E", "-P"} & {*words} and all(map(_BUILD_GOAL.fullmatch, targets))
        if program in ("make", "gmake", "ninja", "mvn", "mvnw", "gradle", "gradlew"):
            # Maven's `install` and Gradle's `build` run the tests.
            runs = program[:2] in ("mv", "gr") and {"install", "build"} & {*operands}
            return not runs and all(map(_BUILD_GOAL.fullmatch, operands))
        if _BUILD_TOOL.fullmatch(program):
            return any(map(_BUILD_GOAL.fullmatch, [w for w in operands if w != "run"][:1]))
        if (INTERPRETER.fullmatch(program) or program in (".", "source")) and operands:
            program = posixpath.basename(operands[0])
        is_test = {"test", "check"} & {*operands}
        return bool(
            _PREPARES.fullmatch(program) or (_PREPARING_NAME.match(program) and not is_test)
        )

    @property
    def may_test(self) -> bool:
        return not (self.is_utility or self.prepares)

    def __str__(self) -> str:
        return f"`{cut(' '.join(self.words), 80)}`"
