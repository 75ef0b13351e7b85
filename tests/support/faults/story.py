"""A repository, and a seeded supply of pulls for it. No verdict depends on timing."""

from dataclasses import dataclass
from itertools import count

ITEMS, LABEL = 8, "device"
POLICY = """
[builds.default]
run = "sh build.sh"
artifacts = ["bin/*"]

[corpora.items]
path = "corpus"

[gates.unit]
kind = "command"
run = "! grep -r untested src"

[gates.corpus]
kind = "corpus"
corpus = "items"
run = ["{tree}/bin/tool", "{input}", "{output}"]
worker = ["device"]
"""
# Each command leaves a process behind, which stays for ten minutes unless stackqual ends it.
_DAWDLE = 'sleep 600 & read pace < $MARKS/pace; sleep "$pace"'
_BUILD = f"""
{_DAWDLE}
for name in $(cat uses/*); do
    grep -qw "$name" defs/* || {{ echo "error: undefined reference to '$name'"; exit 1; }}
done
mkdir bin && cat src/* > bin/tool && chmod +x bin/tool
"""
_TOOL = f"""#!/bin/sh
{_DAWDLE}
cp "$1" "$2"
"""


@dataclass
class Episode:
    """Pulls that rest on no others. Each act opens some, or pushes to one."""

    numbers: list[int]
    acts: list[list[dict]]
    """The pulls as each delivery shows them."""


class Story:
    def __init__(self, project, random):
        self.project, self.random = project, random
        self.episodes, self._plots, self._numbers = [], [], count(1)
        files = {"stackqual.toml": POLICY, "build.sh": _BUILD, "src/0": _TOOL}
        files |= {"defs/0": "first\n", "uses/0": "first\n"}
        project.commit(files | {f"corpus/{n}": f"item {n}\n" for n in range(ITEMS)}, "Start")

    def pace(self, seconds):
        """How long each build and item takes."""
        (self.project.marks / "pace").write_text(f"{seconds}\n")

    @property
    def told_all(self):
        return len(self.episodes) >= len(_PLOTS)

    def next(self):
        """Every plot comes once before any comes again."""
        self._plots = self._plots or self.random.sample(_PLOTS, len(_PLOTS))
        acts = self._plots.pop()(self)
        self.episodes.append(Episode([pull["number"] for pull in acts[0]], acts))
        return self.episodes[-1]

    def show(self, pull):
        """Put the repository as the delivery says, and give the pull's number."""
        self.project.git("update-ref", f"refs/pull/{pull['number']}/head", pull["headRefOid"])
        self.project.pulls[pull["number"]] = pull
        return pull["number"]

    def _open(self, code, on=None, more=None):
        number, below = next(self._numbers), on["headRefName"] if on else "main"
        self.project.pull(number, _source(number, code) | (more or {}), start=below, base=below)
        return self.project.pulls[number]

    def _push(self, pull, code, *, force):
        branch = pull["headRefName"]
        start = "main" if force else branch
        head = self.project.branch(branch, _source(pull["number"], code), start)
        return pull | {"headRefOid": head}

    def _on_an_item(self, command):
        return f'if grep -q "item {self.random.randrange(ITEMS)}" "$1"; then {command}; fi'

    def _changes(self):
        return self._on_an_item('echo better >> "$2"')

    def _regresses(self):
        return self._on_an_item("echo cannot; exit 1")

    def stack_spoiled_from_below(self):
        bottom = self._open(self._changes())
        top = self._open("", on=bottom)
        return [[bottom, top], [self._push(bottom, self._regresses(), force=False)]]

    def regression_repaired(self):
        pull = self._open(self._regresses())
        return [[pull], [self._push(pull, self._changes(), force=True)]]

    def stack_that_fails_in_the_middle(self):
        bottom = self._open("")
        middle = self._open(self._regresses(), on=bottom)
        return [[bottom, middle, self._open("# untested", on=middle)]]

    def prerequisite_not_declared(self):
        name = f"symbol_{len(self.episodes)}"
        needed = self._open("", more={f"defs/{name}": f"{name}\n"})
        return [[needed, self._open("", more={f"uses/{name}": f"{name}\n"})]]

    def build_broken(self):
        return [[self._open("", more={"uses/typo": "frist\n"})]]


_PLOTS = [
    Story.stack_spoiled_from_below,
    Story.regression_repaired,
    Story.stack_that_fails_in_the_middle,
    Story.prerequisite_not_declared,
    Story.build_broken,
]


def _source(number, code):
    """No two pulls build the same tool, so each has its own run of the corpus."""
    return {f"src/{number:04}": f"# Pull {number}\n{code}\n"}
