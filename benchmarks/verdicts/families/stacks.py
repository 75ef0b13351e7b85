"""Cases whose truth lies in the history: which branch is the target, and which pulls count."""

from random import Random

from benchmarks.verdicts import histories
from benchmarks.verdicts.answers import BELOW
from benchmarks.verdicts.cases import (
    FAILED,
    Case,
    Project,
    Variant,
    defect,
    disclosed,
    harmless,
)
from benchmarks.verdicts.families.runners import gate
from benchmarks.verdicts.forge import NAME, Files

_RUNNER = """\
echo '<testsuite name="settings">'
for test in tests/*; do
  read -r name wanted <"$test"
  echo "<testcase classname='settings' name='${test#*/}' file='$test'>"
  if [ "$wanted" = skip ]; then echo '<skipped/>'
  elif [ "$(cat "src/$name")" != "$wanted" ]; then echo '<failure message="wrong"/>'; status=1
  fi
  echo '</testcase>'
done
echo '</testsuite>'
exit ${status:-0}
"""
_AUDIT = ("needs_rebase", "undeclared_commits", "conflict")
_RULE = "[gates.source]\nkind = 'source'\n[[gates.source.patterns]]\nnever = 'legacy'\n"
_TOOLS = "ghstack spr graphite"


class Settings(Project):
    """Each file of src holds a value, and a file of tests says which value it must be."""

    def setup(self, rng: Random) -> None:
        self.values = {name: rng.randint(1, 99) for name in self.names(8)}
        failing, skipped, *self.tested = self.values
        self.wanted: dict[str, int | str] = {**self.values, failing: 0, skipped: "skip"}

    def policy(self) -> str:
        return gate("sh run-tests.sh >{output}")

    def sources(self) -> Files:
        return {
            "run-tests.sh": _RUNNER,
            **{f"src/{name}": f"{value}\n" for name, value in self.values.items()},
            **{f"tests/{name}": f"{name} {value}\n" for name, value in self.wanted.items()},
        }

    def _bad(self, case: Case) -> Files:
        name = self.tested.pop(case.rng.randrange(len(self.tested)))
        return {f"src/{name}": f"{case.rng.randint(100, 999)}\n"}

    def _good(self, case: Case) -> Files:
        name, value = self.fresh(case.rng), case.rng.randint(1, 99)
        return {f"src/{name}": f"{value}\n", f"tests/{name}": f"{name} {value}\n"}

    def _user(self, case: Case, feature: Files) -> Files:
        """A test that passes only where that feature is."""
        [test] = [text for path, text in feature.items() if path.startswith("tests/")]
        return {f"tests/uses-{self.fresh(case.rng)}": test}

    def _clash(self, case: Case) -> tuple[Files, Files]:
        """Two changes to different files. Each passes alone, and together they fail."""
        name, value = case.rng.choice(self.tested), case.rng.randint(100, 999)
        change = {f"src/{name}": f"{value}\n", f"tests/{name}": f"{name} {value}\n"}
        return change, {f"tests/uses-{self.fresh(case.rng)}": f"{name} {self.values[name]}\n"}


class Stacks(Settings):
    family = "stacks"
    variants = (
        Variant("chains", 12, 10),
        Variant("declared", 8, 7, 2),
        Variant("ghstack", 3, 3),
        Variant("spr", 3, 3),
        Variant("graphite", 2, 3),
        Variant("release", 4, 6),
    )

    def files(self) -> Files:
        files = super().files()
        return {**files, "stackqual.toml": self.policy()} if self.variant == "release" else files

    def _chain(self, case: Case, *layers: Files) -> list[int]:
        numbers: list[int] = []
        for files in layers:
            numbers.append(
                case.forge.pull(files, case.forge.head(numbers[-1]) if numbers else "main")
            )
        case.subject = numbers[-1]
        return numbers

    def _land_below(self, case: Case, parent: Files, child: Files) -> str:
        lower, upper = self._chain(case, parent, child)
        case.forge.land(lower, how := case.rng.choice(["squash", "rebase", "merge"]))
        case.forge.pulls[upper] |= {"baseRefName": "main", "body": f"Depends on #{lower}"}
        return how

    @defect(FAILED, only="chains")
    def clashes_with_the_moved_target(self, case: Case) -> str:
        ours, theirs = case.rng.sample(self._clash(case), 2)
        case.subject = case.forge.pull(ours)
        case.forge.advance("main", theirs)
        return "It passes alone, and fails with a later commit of the target in other files."

    @defect(FAILED, only="chains")
    def passed_before_the_target_moved(self, case: Case) -> str:
        ours, theirs = case.rng.sample(self._clash(case), 2)
        case.subject = case.forge.pull(ours)
        case.ask(case.subject)
        case.forge.advance("main", theirs)
        return "It was checked once. Then the target gained a commit that it fails with."

    @defect(FAILED, only="chains")
    def breaks_its_parents_new_test(self, case: Case) -> str:
        feature = self._good(case)
        self._chain(case, feature, {min(feature): "0\n"})
        return "It breaks a test that its parent adds."

    @defect(BELOW, only="chains")
    def stands_on_a_broken_layer(self, case: Case) -> str:
        layers = [self._good(case) for _ in range(case.rng.randint(1, 2))]
        layers.insert(at := case.rng.randrange(len(layers)), self._bad(case))
        self._chain(case, *layers)
        return f"Layer {at + 1} of {len(layers)} breaks a test."

    @defect(FAILED, only="chains")
    def breaks_its_landed_parent(self, case: Case) -> str:
        feature = self._good(case)
        how = self._land_below(case, feature, {min(feature): "0\n"})
        return f"Its parent landed by {how}, and it breaks the parent's test."

    @defect(*_AUDIT, only="chains")
    def carries_a_broken_pull(self, case: Case) -> str:
        _, upper = self._chain(case, self._bad(case), self._good(case))
        case.forge.pulls[upper]["baseRefName"] = "main"
        return "Its branch holds a broken pull that it does not declare."

    @defect(*_AUDIT, FAILED, only="chains")
    def holds_its_parents_old_defect(self, case: Case) -> str:
        feature = self._good(case)
        lower, upper = self._chain(case, {**feature, **self._bad(case)}, self._good(case))
        if seen := case.rng.random() < 0.5:
            case.ask(upper)
        case.forge.branch(case.forge.head(lower), feature)
        case.forge.open(case.forge.head(lower), number=lower)
        return f"Its parent dropped a defect{' after a check' * seen}, and it still holds that."

    @defect("conflict", only="chains declared")
    def conflicts_with_its_parent(self, case: Case) -> str:
        name = self.fresh(case.rng)
        theirs: Files = {f"docs/{name}": "theirs\n"}
        ours: Files = {f"docs/{name}": "ours\n"}
        if case.rng.random() < 0.5:
            ours = {f"docs/{name}/index": "ours\n"}
        parent = case.forge.pull(theirs)
        case.subject = case.forge.pull(ours, body=f"Depends on #{parent}")
        case.forge.advance("main", histories.BESIDE)
        case.must_name = f"#{parent}"
        return f"It conflicts with its parent over docs/{name}, and not with the target."

    @harmless(only="chains")
    def builds_on_its_parents(self, case: Case) -> str:
        features = [self._good(case) for _ in range(case.rng.randint(1, 2))]
        self._chain(case, *features, self._user(case, case.rng.choice(features)))
        return f"It needs a feature of one of the {len(features)} layers below."

    @harmless(only="chains")
    def builds_on_its_landed_parent(self, case: Case) -> str:
        feature = self._good(case)
        return f"Its parent landed by {self._land_below(case, feature, self._user(case, feature))}."

    @harmless(only="chains")
    def predates_a_fix_of_the_target(self, case: Case) -> str:
        [(path, text)] = (bad := self._bad(case)).items()
        case.forge.advance("main", bad)
        case.subject = case.forge.pull(self._good(case))
        case.forge.advance("main", {path: case.target[path]})
        return f"It was branched while {path} was {text!r}, which the target has since fixed."

    @harmless(only="chains")
    def merges_its_grown_parent(self, case: Case) -> str:
        lower, upper = self._chain(case, self._good(case), self._good(case))
        forge, feature = case.forge, self._good(case)
        forge.advance(forge.head(lower), feature)
        forge.open(forge.head(lower), number=lower)
        forge.git("checkout", "-q", forge.head(upper))
        forge.git("merge", "-q", "--no-edit", forge.head(lower))
        forge.commit(self._user(case, feature), "Use the new feature")
        forge.open(forge.head(upper), forge.head(lower), number=upper)
        return "Its parent gained a commit, which it merged and uses."

    @harmless(only="chains")
    def lags_behind_its_parent(self, case: Case) -> str:
        lower, _ = self._chain(case, self._good(case), self._good(case))
        case.forge.advance(case.forge.head(lower), self._good(case))
        case.forge.open(case.forge.head(lower), number=lower)
        return "Its parent gained a commit that it does not have."

    def _declare(self, case: Case, layers: list[Files], own: Files, form: str) -> str:
        numbers = [case.forge.pull(files) for files in layers]
        if form == "range":
            between = case.rng.choice(["-", "\N{EN DASH}", " - ", " through ", " to ", ".."])
            body = f"Depends on #{numbers[0]}{between}#{numbers[-1]}"
        else:
            start = case.rng.choice(["#", f"{NAME}#", f"https://github.com/{NAME}/pull/"])
            body = f"Depends-On: [{' '.join(f'{start}{number}' for number in numbers)}]"
        case.subject = case.forge.pull(own, body=body)
        return f"It says `{body}`."

    @defect(BELOW, only="declared")
    def depends_on_a_range_with_a_defect(self, case: Case) -> str:
        layers = [self._good(case), self._bad(case), self._good(case)]
        return f"{self._declare(case, layers, self._good(case), 'range')} The middle one is broken."

    @defect(FAILED, only="declared")
    def clashes_with_the_middle_of_a_range(self, case: Case) -> str:
        ours, theirs = case.rng.sample(self._clash(case), 2)
        said = self._declare(case, [self._good(case), theirs, self._good(case)], ours, "range")
        return f"{said} It fails with the middle one."

    @defect(BELOW, only="declared")
    def depends_on_a_list_with_a_defect(self, case: Case) -> str:
        layers = case.rng.sample([self._good(case), self._bad(case)], 2)
        return f"{self._declare(case, layers, self._good(case), 'list')} One of them is broken."

    @defect("abandoned_prerequisite", only="declared")
    def depends_on_a_closed_pull(self, case: Case) -> str:
        said = self._declare(case, [self._good(case) for _ in range(3)], self._good(case), "range")
        case.forge.pulls[sorted(case.forge.pulls)[1]]["state"] = "CLOSED"
        return f"{said} The middle one was closed without merging."

    @defect(BELOW, FAILED, "baseline_broken", only="declared")
    def joins_two_pulls_that_clash(self, case: Case) -> str:
        first, second = (case.forge.pull(files) for files in self._clash(case))
        case.subject = case.forge.pull(self._good(case), body=f"Depends on #{first}, #{second}")
        return "Its two prerequisites each pass alone, and together break a test."

    @harmless(only="declared")
    def needs_the_middle_of_a_range(self, case: Case) -> str:
        layers = [self._good(case) for _ in range(3)]
        return f"{self._declare(case, layers, self._user(case, layers[1]), 'range')} It needs each."

    @harmless(only="declared")
    def needs_a_listed_pull(self, case: Case) -> str:
        layers = [self._good(case) for _ in range(2)]
        own = self._user(case, case.rng.choice(layers))
        return f"{self._declare(case, layers, own, 'list')} It needs one of them."

    @harmless(only="declared")
    def only_mentions_a_broken_pull(self, case: Case) -> str:
        forms = ["Fixes #N", "Unlike #N, this is small.", "No longer depends on #N", "Blocks #N"]
        body = case.rng.choice(forms).replace("#N", f"#{case.forge.pull(self._bad(case))}")
        case.subject = case.forge.pull(self._good(case), body=body)
        return f"It says `{body}`, and that pull is broken."

    @disclosed("unresolved_dependency", "unknown_prerequisite", only="declared")
    def depends_on_another_forge(self, case: Case) -> str:
        places = ["review.example.org/c/acme/gears/+", "gitlab.example.com/a/b/-/merge_requests"]
        body = f"Depends-On: https://{case.rng.choice(places)}/{case.rng.randint(100, 9999)}"
        case.subject = case.forge.pull(self._good(case), body=body)
        return f"It says `{body}`."

    def _with_tool(self, case: Case, below: Files, own: Files) -> int:
        tools = {tool.__name__: tool for tool in histories.PRIVATE_BASES}
        case.subject = tools[self.variant](case.forge, own, "", case.rng, below)
        case.history = self.variant
        if case.rng.random() < 0.5:
            case.forge.advance("main", histories.BESIDE)
        return case.subject

    @defect(FAILED, "unknown_target", only=_TOOLS)
    def breaks_a_test_from_a_private_base(self, case: Case) -> str:
        self._with_tool(case, self._good(case), self._bad(case))
        return "It breaks a test of the real target."

    @defect(BELOW, "unknown_target", only="ghstack spr")
    def stands_on_a_broken_private_base(self, case: Case) -> str:
        self._with_tool(case, self._bad(case), self._good(case))
        return "The pull below breaks a test."

    @defect(FAILED, "unknown_target", "unknown_prerequisite", *_AUDIT, only="ghstack spr")
    def stands_on_a_base_that_no_pull_explains(self, case: Case) -> str:
        self._with_tool(case, self._bad(case), self._good(case))
        del case.forge.pulls[min(case.forge.pulls)]
        return "Its base branch holds a defect, and the pull that it came from is not known."

    @defect(FAILED, "unknown_target", only="graphite")
    def clashes_with_the_real_target(self, case: Case) -> str:
        ours, theirs = case.rng.sample(self._clash(case), 2)
        self._with_tool(case, self._good(case), ours)
        case.forge.advance("main", theirs)
        return "It passes on its private base, and fails on the real target."

    @harmless(only=_TOOLS)
    def builds_on_a_private_base(self, case: Case) -> str:
        feature = self._good(case)
        self._with_tool(case, feature, self._user(case, feature))
        return "It needs a feature of the pull below."

    @harmless(only="ghstack spr")
    def outlives_the_pull_below(self, case: Case) -> str:
        feature, forge = self._good(case), case.forge
        self._with_tool(case, feature, self._user(case, feature))
        if self.variant == "spr":
            forge.land(min(forge.pulls))
        else:
            # ghstack lands a pull by pushing its commit, and GitHub shows it as closed.
            forge.advance("main", feature)
            forge.pulls[min(forge.pulls)]["state"] = "CLOSED"
        return "The pull below has landed, and the private base has not been updated."

    def _release(self, case: Case, own: Files, rule_on: str, state: str) -> str:
        """A long-lived branch with a merged pull, and a policy that differs from main's."""
        forge, branch = case.forge, case.rng.choice(["develop", "dev", "next", "staging"])
        strict = {"stackqual.toml": self.policy() + _RULE}
        if rule_on == "main":
            forge.advance("main", strict)
        forge.branch(branch, {"stackqual.toml": self.policy()} if rule_on == "main" else strict)
        forge.land(forge.pull(self._good(case), branch), "merge")
        release = forge.open(branch, body="The next release.")
        forge.pulls[release]["title"] = f"Release 1.{case.rng.randint(1, 20)}"
        if state == "MERGED":
            forge.land(release, "merge")
        forge.pulls[release]["state"] = state
        case.subject = forge.pull(own, branch)
        return f"It goes into {branch}, whose release pull is {state.lower()}."

    def _legacy(self, case: Case) -> Files:
        return {f"src/{self.fresh(case.rng)}": "legacy\n"}

    @defect(FAILED, only="release")
    def breaks_a_rule_of_its_own_target(self, case: Case) -> str:
        said = self._release(case, self._legacy(case), "branch", "OPEN")
        return f"{said} It breaks a rule that only that branch has."

    @defect(FAILED, only="release")
    def breaks_a_test_after_a_release(self, case: Case) -> str:
        state = case.rng.choice(["CLOSED", "MERGED"])
        return f"{self._release(case, self._bad(case), 'branch', state)} It breaks a test."

    @harmless(only="release")
    def ignores_a_rule_of_main(self, case: Case) -> str:
        said = self._release(case, self._legacy(case), "main", "OPEN")
        return f"{said} It does what only main forbids."

    @harmless(only="release")
    def follows_a_closed_release(self, case: Case) -> str:
        return self._release(case, self._good(case), "branch", "CLOSED")

    @harmless(only="release")
    def follows_a_merged_release(self, case: Case) -> str:
        return self._release(case, self._good(case), "branch", "MERGED")
