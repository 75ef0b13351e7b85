"""Which commands a shell leaves out when an earlier one fails.

It follows the gate's command into the tree's own shell scripts and npm scripts.
"""

import json
import posixpath
import re
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from stackqual.gates.checks.case_tree import Tree
from stackqual.gates.endings import shell_syntax as syntax
from stackqual.gates.endings.steps import ASSIGNMENT, Step
from stackqual.gates.files import regular_size

_SHELL = re.compile(r"(?:ba|da|z|k)?sh|\.|source")
_SHEBANG = re.compile(r"#!\s*\S*?(?:/env +(?:-S +)?)?(?:ba|da|z|k)?sh\b(.*)")
_SUBSTITUTION = re.compile(r"\w+=\"?(?:\$\((?!\()(.*)\)|`(.*)`)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*|[1-9@])|\{([A-Za-z_]\w*|[1-9@])\})")
_WRAPPER = re.compile(
    r"temporary wrapper script for|Gradle start ?up script|Maven (?:Wrapper|Start)"
)
_COMPARES = {"-eq", "-ne", "-gt", "-ge", "-lt", "-le", "=", "==", "!=", "-n", "-z"}
_ASKS = ("[", "[[", "test", "command", "type", "which", "grep")
# A script that prints its own plan or closes its own report cannot leave unnoticed.
_CLOSES = re.compile(r"^(?!.*\btrap\b)[^#\n]*(?:</testsuite|(?<![\w.{])1\.\.[\d$%])", re.MULTILINE)
_MAY_REPORT = re.compile(r"(?i)\b(?:ok|pass|fail|cat\b|cp\b|mv\b|sed\b)|awk|testcase|xml|\.tap")
_PLANS_AHEAD = re.compile(r"(?<![\w.{])1\.\.(?:\d|\$#)")
_OWN_FOLDER = re.compile(r"""\$\(dirname (?:-- )?"?\$\{?(?:0|BASH_SOURCE\S*?)\}?"?\)|\$\{0%/\*\}""")
_MAX_VALUE, _MAX_ARGUMENTS = 1000, 50
_MAX_STEPS, _MAX_DEPTH, _MAX_SCRIPT = 2000, 12, 1 << 20


@dataclass(eq=False)
class Stop:
    """If ``cause`` fails, the shell leaves out ``skipped``."""

    cause: Step
    how: str
    """``&&``, ``set -e``, ``exit``, ``return`` or ``break``."""
    skipped: list[Step] = field(default_factory=list)
    repeated: list[Step] = field(default_factory=list)
    """The steps of a loop's later rounds, which may have run in an earlier round."""


@dataclass
class Flow:
    steps: list[Step] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    deciding: list[Step] = field(default_factory=list)
    """The steps whose failure makes the whole command fail."""
    programs: set[Step] = field(default_factory=set)
    """Scripts that run no other tests than their own, and report them once."""
    silent: set[Step] = field(default_factory=set)
    """Those among them that have no way to report a test."""
    pooled: dict[Step, int] = field(default_factory=dict)
    """The steps that share one exit status, as by ``|| s=1``, and how often each runs at least."""
    too_long: bool = False


@dataclass
class _Shell:
    folder: str
    script: str = ""
    errexit: bool = False
    pipefail: bool = False
    reports_itself: bool = False
    functions: dict[str, syntax.Node] = field(default_factory=dict)
    arguments: tuple[str, ...] | None = None
    variables: dict[str, str | None] = field(default_factory=dict)
    """None for one that is given more than one value."""

    def step(self, command: syntax.Simple) -> Step:
        """With the values that are known, since they may name its program or its report."""
        if len(command.text) > _MAX_VALUE:
            return Step(tuple(command.words), command.text, self.folder)
        words = list[str]()
        for word in command.words:
            if word == "$@" and self.arguments is not None:
                words += self.arguments[:_MAX_ARGUMENTS]
            else:
                filled = _VARIABLE.sub(self._value, word)
                words += filled.split() if _VARIABLE.fullmatch(word) else [filled]
        return Step(tuple(words), _VARIABLE.sub(self._value, command.text), self.folder)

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
    """Each visit gives the steps whose failure would be that node's status."""

    def __init__(self, tree: Tree) -> None:
        self.flow, self._tree = Flow(), tree
        self._open: list[Stop] = []
        self._latest: list[Step] = []
        """What an ``exit`` at this point would be a reaction to."""
        self._depth, self._visits, self._again = 0, 0, False
        self._rounds = 1
        """How often the script is sure to come to this point."""
        self._started: dict[Step, int] = {}
        self._has_closed = False
        """Whether the script has ended its report since its last test."""

    def script(self, text: str, shell: _Shell) -> list[Step]:
        shell.reports_itself |= bool(_CLOSES.search(text))
        block = syntax.Block(syntax.parse(text).chains, subshell=True)
        return self._visit(block, shell, guarded=False)

    def _visit(self, node: syntax.Node, shell: _Shell, *, guarded: bool) -> list[Step]:
        """``guarded`` is where ``set -e`` does not apply, as in a condition."""
        self._visits += 1
        if self._visits > 10 * _MAX_STEPS or len(self.flow.steps) > _MAX_STEPS:
            self.flow.too_long = True
            return []
        match node:
            case syntax.Function():
                shell.functions[node.name] = node.body
                return []
            case syntax.Block():
                return self._block(node, shell, guarded)
            case syntax.Branches():
                return self._branches(node, shell, guarded)
            case syntax.Loop():
                return self._loop(node, shell, guarded)
            case syntax.Simple():
                return self._simple(shell.step(node), shell, guarded)

    def _block(self, block: syntax.Block, shell: _Shell, guarded: bool) -> list[Step]:
        before, status = set(self._open), list[Step]()
        shell = replace(shell) if block.subshell else shell
        for chain in block.chains:
            status = self._chain(chain, shell, guarded or chain.background)
        if block.subshell:
            status += self._close(before)
        return status

    def _close(self, before: set[Stop], *ways: str) -> list[Step]:
        """Ends the reach of the stops that were made since ``before``, and gives their causes."""
        closed = {s for s in self._open if s not in before and (not ways or s.how in ways)}
        causes = [stop.cause for stop in self._open if stop in closed]
        self._open = [stop for stop in self._open if stop not in closed]
        return causes

    def _stop(self, causes: list[Step], how: str) -> None:
        known = {(stop.cause, stop.how) for stop in self._open}
        stops = [Stop(cause, how) for cause in dict.fromkeys(causes) if (cause, how) not in known]
        self._open += stops
        self.flow.stops += [] if self._again else stops

    def _chain(self, chain: syntax.Chain, shell: _Shell, guarded: bool) -> list[Step]:
        before, status = set(self._open), list[Step]()
        rounds = self._rounds
        for number, (operator, pipeline) in enumerate(chain.links, 1):
            if operator and self.flow.pooled and _first_word(pipeline) == "exit":
                self._pool(shell)
            if operator == "||" or _first_word(pipeline) in _ASKS:
                self._rounds = 0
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
        self._rounds = rounds
        return status

    def _pipeline(self, pipeline: syntax.Pipeline, shell: _Shell, guarded: bool) -> list[Step]:
        if len(pipeline.commands) == 1:
            status = self._visit(pipeline.commands[0], shell, guarded=guarded)
            return [] if pipeline.negated else status
        status = []
        for command in pipeline.commands:
            before = set(self._open)
            own = self._visit(command, replace(shell), guarded=guarded) + self._close(before)
            status = status + own if shell.pipefail else own
        return [] if pipeline.negated else status

    def _branches(self, node: syntax.Branches, shell: _Shell, guarded: bool) -> list[Step]:
        status, opened, rounds = list[Step](), list[Stop](), self._rounds
        for condition, body in node.arms:
            self._block(condition, shell, guarded=True)
            before, latest, self._rounds = [*self._open], self._latest, 0
            status += self._block(body, shell, guarded)
            opened += self._open
            self._open, self._latest = before, latest
        self._open, self._rounds = [*dict.fromkeys(opened)], rounds
        return status

    def _loop(self, node: syntax.Loop, shell: _Shell, guarded: bool) -> list[Step]:
        before, again, status = set(self._open), self._again, list[Step]()
        outer = self._rounds
        if "'continue'" not in repr(node.body):
            self._rounds *= max(1, sum(self._matches(word, shell) for word in node.words))
        for self._again in (True,) if again else (False, True):
            self._block(node.condition, shell, guarded=True)
            status += self._block(node.body, shell, guarded)
        self._again, self._rounds = again, outer
        self._close(before, "break")
        return status

    def _matches(self, word: str, shell: _Shell) -> int:
        """How many rounds a word of a ``for`` loop is known to give."""
        if "$" in word or "`" in word or self._again:
            return 0
        if "*" not in word:
            return 1
        folder, pattern = posixpath.split(self._path(word, shell))
        paths = map(posixpath.split, self._tree.paths)
        return sum(top == folder and fnmatchcase(name, pattern) for top, name in paths)

    def _pool(self, shell: _Shell) -> None:
        if not shell.reports_itself:
            self.flow.pooled |= {s: self._started[s] for s in self._latest if self._started.get(s)}

    def _simple(self, step: Step, shell: _Shell, guarded: bool) -> list[Step]:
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
        # A file from outside the tree sets up the environment.
        return [] if step.program in (".", "source") else self._run(step)

    def _inner(self, text: str, shell: _Shell) -> list[Step]:
        self._depth += 1
        status = self.script(text, shell) if self._depth <= _MAX_DEPTH else []
        self.flow.too_long |= self._depth > _MAX_DEPTH
        self._depth -= 1
        return status

    def _call(self, step: Step, text: str, shell: _Shell) -> list[Step]:
        """A script that starts no other suite is a test program itself."""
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

    def _run(self, step: Step) -> list[Step]:
        for stop in self._open:
            (stop.repeated if self._again else stop.skipped).append(step)
        if not self._again:
            self.flow.steps.append(step)
            self._started[step] = self._rounds
        if step.is_utility:
            self._has_closed |= bool(_CLOSES.search(step.text))
            return []
        self._has_closed = False
        self._latest = [step] if step.may_test or step.builds else []
        return [*self._latest]

    def _take_effect(self, step: Step, shell: _Shell) -> None:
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
            # A variable may hold the status of any earlier step. A file says nothing of them.
            ran = [one for one in self.flow.steps if one.may_test]
            self._latest = (self._latest or ran[-1:]) if _COMPARES & {*arguments} else []

    def _path(self, word: str, shell: _Shell) -> str:
        own = f"{self._tree.inside}/{posixpath.dirname(shell.script)}"
        word = _OWN_FOLDER.sub(lambda _: own, word).replace('"', "")
        path = posixpath.normpath(posixpath.join(self._tree.inside, shell.folder, word))
        return self._tree.relative(path) or ""

    def _script_of(self, step: Step, shell: _Shell) -> tuple[str, _Shell] | None:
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
        if _WRAPPER.search(text[:4000]) or step.program in ("gradlew", "mvnw"):
            return None  # It only starts one program.
        if is_shell:
            return (text, child) if text else None
        if shebang := _SHEBANG.match(text):
            _set_options(child, tuple(shebang[1].split()))
        return (text, child) if shebang or (text and child.script.endswith(".sh")) else None

    def _npm_script(self, step: Step) -> str:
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


def _first_word(pipeline: syntax.Pipeline) -> str:
    first = pipeline.commands[0]
    return "".join(first.words[:1]) if isinstance(first, syntax.Simple) else ""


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
