"""Works out which commands a shell skips when an earlier command fails.

The analysis follows the gate's command into the tree's own shell scripts and npm scripts. It runs
nothing.
"""

import json
import posixpath
import re
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import pairwise

from stackqual.core.text import cut
from stackqual.gates.files import regular_size
from stackqual.gates.formats.test_reports.tree import Tree
from stackqual.gates.tests.completion.shell_syntax import (
    Branches,
    Chain,
    Function,
    Loop,
    Node,
    Pipeline,
    ShellBlock,
    Simple,
    parse_script,
)

ASSIGNMENT = re.compile(r"(?:[A-Za-z_]\w*)(?:\[\S*\])?\+?=")
_WRAPPER_PROGRAM = re.compile(
    r"env|exec|nice|time|timeout|stdbuf|xvfb-run|npx|sudo|nohup|command|ccache"
)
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

_SHELL = re.compile(r"(?:ba|da|z|k)?sh|\.|source")
# Only the program's own name counts: /srv/fresh/bin/python and tclsh are not shells.
_SHEBANG = re.compile(r"#!\s*(?:\S*/env +(?:-S +)?)?(?:\S*/)?(?:b?a|da|z|m?k)?sh[-\d.]*(?!\S)(.*)")
_SUBSTITUTION = re.compile(r"\w+=\"?(?:\$\((?!\()(.*)\)|`(.*)`)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*|[1-9@])|\{([A-Za-z_]\w*|[1-9@])\})")
_WRAPPER_SCRIPT = re.compile(
    r"temporary wrapper script for|Gradle start ?up script|Maven (?:Wrapper|Start)"
)
_COMPARES = {"-eq", "-ne", "-gt", "-ge", "-lt", "-le", "=", "==", "!=", "-n", "-z"}
_QUERIES = ("[", "[[", "test", "command", "type", "which", "grep")
# A script that prints its own TAP plan or ends its own report cannot exit early unnoticed.
_CLOSES = re.compile(r"^(?!.*\btrap\b)[^#\n]*(?:</testsuite|(?<![\w.{])1\.\.[\d$%])", re.MULTILINE)
_MAY_REPORT = re.compile(r"(?i)\b(?:ok|pass|fail|cat\b|cp\b|mv\b|sed\b)|awk|testcase|xml|\.tap")
_PLANS_AHEAD = re.compile(r"(?<![\w.{])1\.\.(?:\d|\$#)")
_OWN_FOLDER = re.compile(r"""\$\(dirname (?:-- )?"?\$\{?(?:0|BASH_SOURCE\S*?)\}?"?\)|\$\{0%/\*\}""")
_MAX_VALUE, _MAX_ARGUMENTS = 1000, 50
_MAX_STEPS, _MAX_DEPTH, _MAX_SCRIPT = 2000, 12, 1 << 20


@dataclass(frozen=True, eq=False)
class ScriptStep:
    """One simple command of a script. Two steps are equal only if they are the same object."""

    words: tuple[str, ...]
    text: str
    folder: str
    """The command's working folder, relative to the root of the tree."""

    @cached_property
    def argv(self) -> tuple[str, ...]:
        """The words from the real program on, without assignments and wrappers such as ``env``."""
        at, words, wrapped = 0, self.words, False
        while at < len(words):
            word, following = posixpath.basename(words[at]), words[at + 1 : at + 2]
            if word == "command" and following == ("-v",):
                return ("type", *words[at + 2 :])
            if (word in _RUNS_IN_ENVIRONMENT and following in (("run",), ("exec",))) or (
                word.startswith("python") and following == ("-m",)
            ):
                at, wrapped = at + 1, True
            elif _WRAPPER_PROGRAM.fullmatch(word):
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
        """The arguments that are not options. For a build tool, these are its goals."""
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
        """Whether the step starts Make or Ninja, which both print a message when they fail."""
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
        """Whether the step builds, installs or lints, so that no test can make it fail."""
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
        """Whether the step may run tests.

        An unknown program counts, because a wrong guess the other way could hide a break.
        """
        return not (self.is_utility or self.prepares)

    def __str__(self) -> str:
        return f"`{cut(' '.join(self.words), 80)}`"


@dataclass(eq=False)
class Stop:
    """A place where the shell skips the steps in ``skipped`` if ``cause`` fails."""

    cause: ScriptStep
    how: str
    """The construct that skips them: ``&&``, ``set -e``, ``exit``, ``return`` or ``break``."""
    skipped: list[ScriptStep] = field(default_factory=list)
    repeated: list[ScriptStep] = field(default_factory=list)
    """The skipped steps of a loop's later iterations, which may have run in an earlier one."""


@dataclass
class Flow:
    """The steps of a script, and what the failure of each does to the others."""

    steps: list[ScriptStep] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    deciding: list[ScriptStep] = field(default_factory=list)
    """The steps whose failure makes the whole command fail."""
    programs: set[ScriptStep] = field(default_factory=set)
    """The scripts that run only their own tests, and report them once."""
    silent: set[ScriptStep] = field(default_factory=set)
    """The ``programs`` that have no way to report a test."""
    pooled: dict[ScriptStep, int] = field(default_factory=dict)
    """The steps that share one exit status, as with ``|| s=1``, and how often each must run."""
    too_long: bool = False


@dataclass
class _Shell:
    """The state of one shell process."""

    folder: str
    script: str = ""
    errexit: bool = False
    pipefail: bool = False
    reports_itself: bool = False
    functions: dict[str, Node] = field(default_factory=dict)
    arguments: tuple[str, ...] | None = None
    variables: dict[str, str | None] = field(default_factory=dict)
    """The value of each variable, or None if it is computed or assigned more than once."""

    def step(self, command: Simple) -> ScriptStep:
        """Makes a step, and expands known variables, which may name its program or report."""
        if len(command.text) > _MAX_VALUE:
            return ScriptStep(tuple(command.words), command.text, self.folder)
        words = list[str]()
        for word in command.words:
            if word == "$@" and self.arguments is not None:
                words += self.arguments[:_MAX_ARGUMENTS]
            else:
                filled = _VARIABLE.sub(self._value, word)
                words += filled.split() if _VARIABLE.fullmatch(word) else [filled]
        return ScriptStep(tuple(words), _VARIABLE.sub(self._value, command.text), self.folder)

    def _value(self, found: re.Match[str]) -> str:
        name, arguments = found[1] or found[2], self.arguments or ()
        if name.isdigit():
            arguments = arguments[int(name) - 1 : int(name)]
        is_argument = name == "@" or name.isdigit()
        value = " ".join(arguments[:_MAX_ARGUMENTS]) if is_argument else self.variables.get(name)
        return value if value and len(value) <= _MAX_VALUE else found[0]

    def assign(self, word: str) -> None:
        name, _, value = word.partition("=")
        is_plain = "$" not in value and "`" not in value
        self.variables[name] = value if is_plain and name not in self.variables else None


def flow_of(script: str, folder: str, tree: Tree, *, errexit: bool = False) -> Flow:
    walk = _Walk(tree)
    try:
        walk.flow.deciding = walk.script(script, _Shell(folder, errexit=errexit))
    except RecursionError:
        walk.flow.too_long = True
    return walk.flow


class _Walk:
    """Walks a script and fills in its ``Flow``.

    Each method that visits a node returns the steps whose failure would make that node fail.
    """

    def __init__(self, tree: Tree) -> None:
        self.flow, self._tree = Flow(), tree
        self._open: list[Stop] = []
        self._latest: list[ScriptStep] = []
        """The steps whose failure an ``exit`` at this point would be reacting to."""
        self._depth, self._visits, self._in_later_iteration = 0, 0, False
        self._times = 1
        """How many times the script is sure to reach this point."""
        self._started: dict[ScriptStep, int] = {}
        self._has_closed = False
        """Whether the script has ended its report since its last test."""

    def script(self, text: str, shell: _Shell) -> list[ScriptStep]:
        shell.reports_itself |= bool(_CLOSES.search(text))
        block = ShellBlock(parse_script(text).chains, subshell=True)
        return self._visit(block, shell, guarded=False)

    def _visit(self, node: Node, shell: _Shell, *, guarded: bool) -> list[ScriptStep]:
        """Visits a node. ``guarded`` is true where ``set -e`` does not apply, as in a condition."""
        self._visits += 1
        if self._visits > 10 * _MAX_STEPS or len(self.flow.steps) > _MAX_STEPS:
            self.flow.too_long = True
            return []
        match node:
            case Function():
                shell.functions[node.name] = node.body
                return []
            case ShellBlock():
                return self._block(node, shell, guarded)
            case Branches():
                return self._branches(node, shell, guarded)
            case Loop():
                return self._loop(node, shell, guarded)
            case Simple():
                return self._simple(shell.step(node), shell, guarded)

    def _block(self, block: ShellBlock, shell: _Shell, guarded: bool) -> list[ScriptStep]:
        before, status = set(self._open), list[ScriptStep]()
        shell = replace(shell) if block.subshell else shell
        for chain in block.chains:
            status = self._chain(chain, shell, guarded or chain.background)
        if block.subshell:
            status += self._close(before)
        return status

    def _close(self, before: set[Stop], *ways: str) -> list[ScriptStep]:
        """Closes the stops that were opened since ``before``, and returns their causes.

        A closed stop skips no further steps. ``ways`` limits this to stops with those constructs.
        """
        closed = {s for s in self._open if s not in before and (not ways or s.how in ways)}
        causes = [stop.cause for stop in self._open if stop in closed]
        self._open = [stop for stop in self._open if stop not in closed]
        return causes

    def _stop(self, causes: list[ScriptStep], how: str) -> None:
        known = {(stop.cause, stop.how) for stop in self._open}
        stops = [Stop(cause, how) for cause in dict.fromkeys(causes) if (cause, how) not in known]
        self._open += stops
        self.flow.stops += [] if self._in_later_iteration else stops

    def _chain(self, chain: Chain, shell: _Shell, guarded: bool) -> list[ScriptStep]:
        before, status = set(self._open), list[ScriptStep]()
        times = self._times
        for number, (operator, pipeline) in enumerate(chain.links, 1):
            if operator and self.flow.pooled and _first_word(pipeline) == "exit":
                self._pool(shell)
            if operator == "||" or _first_word(pipeline) in _QUERIES:
                self._times = 0
            if operator == "&&":
                self._stop(status, "&&")
            elif operator == "||":
                self._close(before, "&&")
                self._latest, status = status or self._latest, []
            exempt = guarded or pipeline.negated or number < len(chain.links)
            own = self._pipeline(pipeline, shell, exempt)
            if shell.errexit and not (exempt or shell.reports_itself):
                self._stop(own, "set -e")
            status += own
        self._close(before, "&&")
        self._times = times
        return status

    def _pipeline(self, pipeline: Pipeline, shell: _Shell, guarded: bool) -> list[ScriptStep]:
        if len(pipeline.commands) == 1:
            status = self._visit(pipeline.commands[0], shell, guarded=guarded)
            return [] if pipeline.negated else status
        status = []
        for command in pipeline.commands:
            before = set(self._open)
            own = self._visit(command, replace(shell), guarded=guarded) + self._close(before)
            status = status + own if shell.pipefail else own
        return [] if pipeline.negated else status

    def _branches(self, node: Branches, shell: _Shell, guarded: bool) -> list[ScriptStep]:
        status, opened, times = list[ScriptStep](), list[Stop](), self._times
        for condition, body in node.arms:
            self._block(condition, shell, guarded=True)
            before, latest, self._times = [*self._open], self._latest, 0
            status += self._block(body, shell, guarded)
            opened += self._open
            self._open, self._latest = before, latest
        self._open, self._times = [*dict.fromkeys(opened)], times
        return status

    def _loop(self, node: Loop, shell: _Shell, guarded: bool) -> list[ScriptStep]:
        before, in_later_iteration, status = (
            set(self._open),
            self._in_later_iteration,
            list[ScriptStep](),
        )
        outer = self._times
        if "'continue'" not in repr(node.body):
            self._times *= max(1, sum(self._matches(word, shell) for word in node.words))
        for self._in_later_iteration in (True,) if in_later_iteration else (False, True):
            self._block(node.condition, shell, guarded=True)
            status += self._block(node.body, shell, guarded)
        self._in_later_iteration, self._times = in_later_iteration, outer
        self._close(before, "break")
        return status

    def _matches(self, word: str, shell: _Shell) -> int:
        """Returns how many iterations a word of a ``for`` loop is known to give."""
        if "$" in word or "`" in word or self._in_later_iteration:
            return 0
        if "*" not in word:
            return 1
        folder, pattern = posixpath.split(self._path(word, shell))
        paths = map(posixpath.split, self._tree.paths)
        return sum(top == folder and fnmatchcase(name, pattern) for top, name in paths)

    def _pool(self, shell: _Shell) -> None:
        if not shell.reports_itself:
            self.flow.pooled |= {s: self._started[s] for s in self._latest if self._started.get(s)}

    def _simple(self, step: ScriptStep, shell: _Shell, guarded: bool) -> list[ScriptStep]:
        if step.argv and step.argv[0] in shell.functions and self._depth < _MAX_DEPTH:
            before = set(self._open)
            self._depth += 1
            outer, shell.arguments = shell.arguments, step.argv[1:]
            status = self._visit(shell.functions[step.argv[0]], shell, guarded=guarded)
            shell.arguments = outer
            self._depth -= 1
            return status + self._close(before, "return")
        if step.words and all(map(ASSIGNMENT.match, step.words)):
            for word in step.words:
                shell.assign(word)
            inner = _SUBSTITUTION.match(step.words[-1])
            if not inner:
                self._pool(shell)
            return self._inner(inner[1] or inner[2] or "", replace(shell)) if inner else []
        self._take_effect(step, shell)
        if found := self._script_of(step, shell):
            return self._call(step, *found)
        # A sourced file from outside the tree only sets up the environment.
        return [] if step.program in (".", "source") else self._run(step)

    def _inner(self, text: str, shell: _Shell) -> list[ScriptStep]:
        self._depth += 1
        status = self.script(text, shell) if self._depth <= _MAX_DEPTH else []
        self.flow.too_long |= self._depth > _MAX_DEPTH
        self._depth -= 1
        return status

    def _call(self, step: ScriptStep, text: str, shell: _Shell) -> list[ScriptStep]:
        """Visits a script that a step starts. If it starts no suite, it is a test program."""
        steps, stops = len(self.flow.steps), len(self.flow.stops)
        if not _CLOSES.search(text):
            status = self._inner(text, shell)
            started = self.flow.steps[steps:]
            if any(one.may_test for one in started) or step.argv[0] in (".", "source"):
                return status
            if not _MAY_REPORT.search(f"{step.text}\n{text}"):
                self.flow.silent.add(step)
        else:
            outer, self._open = self._open, []
            self._inner(text, shell)
            self._open = outer
            if _PLANS_AHEAD.search(text):
                del self.flow.stops[stops:]
            del self.flow.steps[steps:]
        self.flow.programs.add(step)
        return self._run(step)

    def _run(self, step: ScriptStep) -> list[ScriptStep]:
        for stop in self._open:
            (stop.repeated if self._in_later_iteration else stop.skipped).append(step)
        if not self._in_later_iteration:
            self.flow.steps.append(step)
            self._started[step] = self._times
        if step.is_utility:
            self._has_closed |= bool(_CLOSES.search(step.text))
            return []
        self._has_closed = False
        self._latest = [step] if step.may_test or step.builds else []
        return [*self._latest]

    def _take_effect(self, step: ScriptStep, shell: _Shell) -> None:
        """Applies a builtin such as ``set``, ``cd`` or ``exit`` to the state of the walk."""
        program, arguments = step.program, step.argv[1:]
        if program == "set":
            _set_options(shell, arguments)
            if any(word == "--" or word[:1] not in "-+" for word in arguments[:1]):
                shell.arguments = None
        elif program in ("cd", "pushd") and arguments:
            shell.folder = self._path(arguments[-1], shell)
        elif program == "shift":
            shell.arguments = None if arguments or not shell.arguments else shell.arguments[1:]
        elif program == "trap":
            handlers = [shell.functions.get(name) for name in "".join(arguments[:1]).split()]
            shell.reports_itself &= not _CLOSES.search(repr(handlers))
        elif program in ("exit", "return", "break"):
            if program != "exit" or self._has_closed or not shell.reports_itself:
                self._stop(self._latest, program)
        elif program in ("[", "[[", "test"):
            # A compared variable may contain any earlier step's status. A file test does not.
            ran = [one for one in self.flow.steps if one.may_test]
            self._latest = (self._latest or ran[-1:]) if _COMPARES & {*arguments} else []

    def _path(self, word: str, shell: _Shell) -> str:
        own = f"{self._tree.inside}/{posixpath.dirname(shell.script)}"
        word = _OWN_FOLDER.sub(lambda _: own, word).replace('"', "")
        path = posixpath.normpath(posixpath.join(self._tree.inside, shell.folder, word))
        return self._tree.relative(path) or ""

    def _script_of(self, step: ScriptStep, shell: _Shell) -> tuple[str, _Shell] | None:
        """Returns the shell script that a step runs, if any, and the shell that runs it."""
        if step.is_utility or step.prepares:
            return None
        child = _Shell(shell.folder)
        if step.program in ("npm", "yarn", "pnpm"):
            text = self._npm_script(step)
            return (text, child) if text else None
        is_shell = _SHELL.fullmatch(step.program)
        operands = [word for word in step.operands if word not in ("pipefail", "errexit")]
        if is_shell and operands:
            options = step.argv[1 : step.argv.index(operands[0], 1)]
            child = replace(shell) if step.program in (".", "source") else child
            _set_options(child, options)
            if any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in options):
                return operands[0], child
        child.script = self._path(operands[0] if is_shell and operands else step.argv[0], shell)
        named = step.argv.index(operands[0], 1) if is_shell and operands else 0
        child.arguments = step.argv[named + 1 :] or child.arguments
        size = child.script in self._tree.paths and regular_size(self._tree.root / child.script)
        text = self._tree.text(child.script) if size and size <= _MAX_SCRIPT else ""
        if _WRAPPER_SCRIPT.search(text[:4000]) or step.program in ("gradlew", "mvnw"):
            return None  # A wrapper script only starts one program.
        if is_shell:
            return (text, child) if text else None
        if shebang := _SHEBANG.match(text):
            _set_options(child, tuple(shebang[1].split()))
        return (text, child) if shebang or (text and child.script.endswith(".sh")) else None

    def _npm_script(self, step: ScriptStep) -> str:
        name = next((word for word in step.operands if word not in ("run", "run-script")), "")
        try:
            scripts = json.loads(self._tree.text(posixpath.join(step.folder, "package.json")))
            found = [scripts["scripts"].get(stage + name) for stage in ("pre", "", "post")]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return ""
        if not found[1]:
            return ""
        found[1] = " ".join([str(found[1]), *step.argv[step.argv.index(name) + 1 :]])
        return " && ".join(f"({script})" for script in found if script)


def _first_word(pipeline: Pipeline) -> str:
    first = pipeline.commands[0]
    return "".join(first.words[:1]) if isinstance(first, Simple) else ""


def _set_options(shell: _Shell, words: tuple[str, ...]) -> None:
    for before, word in zip(("", *words), words, strict=False):
        if word == "--":
            break
        if re.fullmatch(r"[-+][a-zA-Z]*e[a-zA-Z]*", word):
            shell.errexit = word[0] == "-"
        elif word == "errexit":
            shell.errexit = before[:1] == "-"
        elif word == "pipefail":
            shell.pipefail = before[:1] == "-"
