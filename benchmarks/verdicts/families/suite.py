"""A library with a test suite, and what pulls do to it, whichever tool runs the tests."""

from dataclasses import dataclass, replace
from random import Random

from benchmarks.verdicts.cases import FAILED, Case, Project, defect, disclosed, harmless

GONE = ("unexpected_break", "incomplete", FAILED)
UNFINISHED = ("baseline_broken", "incomplete", FAILED)


@dataclass
class Function:
    factor: int
    offset: int
    flaky: bool = False
    """Its first call in a run gives the wrong answer."""
    swapped: bool = False

    def __call__(self, x: int) -> int:
        return self.factor * x + self.offset

    def expression(self, x: str = "x") -> str:
        terms = [f"{self.factor} * {x}", str(self.offset)]
        return " + ".join(reversed(terms) if self.swapped else terms)


@dataclass
class Test:
    name: str
    group: str
    function: str
    argument: int
    expected: int
    mark: str = ""
    """``skip``, ``xfail``, or ``unlisted`` if its source stays and the build leaves it out."""
    loose: bool = False
    """It asserts only that the result is positive."""


class Suite(Project):
    """Each function has one test. The traits of a variant:

    green: the target has no old failure.
    stops: the run ends at its first failure.
    grouped: the tool reports one result for each group, and not one for each test.
    retries: the tool tries a failing test again, and one test of the target needs that.
    fixed: the tests are not in the repository as source, so no pull edits them.
    xfail, listed: a test can be marked as expected to fail, or left out of a list.
    """

    size = 12

    def setup(self, rng: Random) -> None:
        groups = sorted(self.names(4))
        self.code: dict[str, Function] = {}
        self.tests: list[Test] = []
        for index, name in enumerate(sorted(self.names(self.size))):
            self._add(name, groups[index * len(groups) // self.size], rng)
        if "stops" in self.traits:
            old = [self.tests[rng.randrange(2, self.size // 2)]]
        elif "last" in self.traits:
            old = self.tests[-1:]
        elif "grouped" in self.traits:
            group = rng.choice(groups)
            old = rng.sample([test for test in self.tests if test.group == group], 2)
        else:
            old = rng.sample(self.tests, 0 if "green" in self.traits else rng.randint(1, 2))
        for test in old:
            self.code[test.function].offset += rng.randint(1, 9)
        if "grouped" not in self.traits:
            rng.choice(self.passing()).mark = "skip"
        if "retries" in self.traits:
            self.code[rng.choice(self.passing()).function].flaky = True

    def pattern(self, test: Test) -> str:
        """What an author would write after `Expect: breaks`."""
        return test.name

    def groups(self) -> dict[str, list[Test]]:
        names = dict.fromkeys(test.group for test in self.tests)
        return {name: [test for test in self.tests if test.group == name] for name in names}

    def passing(self) -> list[Test]:
        failing = self.failing()
        steady = [test for test in self.tests if not self.code[test.function].flaky]
        return [test for test in steady if not test.mark and test not in failing]

    def failing(self) -> list[Test]:
        return [t for t in self.tests if self.code[t.function](t.argument) != t.expected]

    def _add(self, name: str, group: str, rng: Random) -> Test:
        function = self.code[name] = Function(rng.randint(2, 9), rng.randint(1, 99))
        argument = rng.randint(1, 50)
        self.tests.append(Test(f"test_{name}", group, name, argument, function(argument)))
        return self.tests[-1]

    def _break(self, rng: Random, among: list[Test] | None = None) -> Test:
        test = rng.choice(among or self.passing())
        self.code[test.function].factor += rng.randint(1, 5)
        return test

    def _break_listed(self, rng: Random) -> list[Test]:
        """Break a test, and give all those that one line of the build's list stands for."""
        return [self._break(rng)]

    @defect(FAILED, unless="stops")
    def breaks_a_test(self, case: Case) -> str:
        return f"It breaks {self._break(case.rng).name}."

    @defect(FAILED, unless="stops green last")
    def trades_one_failure_for_another(self, case: Case) -> str:
        old, new = case.rng.choice(self.failing()), self._break(case.rng)
        self._fix(old)
        return f"It fixes {old.name} and breaks {new.name}."

    @defect(FAILED, "incomplete", unless="stops fixed last")
    def adds_a_failing_test(self, case: Case) -> str:
        test = self._add(self.fresh(case.rng), case.rng.choice([*self.groups()]), case.rng)
        self._break(case.rng, [test])
        return f"It adds {test.name}, which fails."

    @defect(*UNFINISHED, only="stops")
    def breaks_a_test_after_the_old_failure(self, case: Case) -> str:
        [old] = self.failing()
        test = self._break(case.rng, [t for t in self.passing() if t.group > old.group])
        return f"It breaks {test.name}, and the run stops before that, at {old.name}."

    @defect(FAILED, only="grouped")
    def breaks_a_test_beside_an_old_failure(self, case: Case) -> str:
        group = self.failing()[0].group
        test = self._break(case.rng, [t for t in self.passing() if t.group == group])
        return f"It breaks {test.name}, in the group {group} that already fails."

    @defect(FAILED, only="grouped")
    def trades_failures_inside_a_group(self, case: Case) -> str:
        old = case.rng.choice(self.failing())
        test = self._break(case.rng, [t for t in self.passing() if t.group == old.group])
        self._fix(old)
        return f"It fixes {old.name} and breaks {test.name}, so that {old.group} fails as often."

    @defect(*GONE, unless="stops grouped fixed")
    def breaks_and_deletes(self, case: Case) -> str:
        self.tests.remove(test := self._break(case.rng))
        return f"It breaks {test.name} and deletes it."

    @defect(*GONE, unless="stops fixed")
    def breaks_and_deletes_the_group(self, case: Case) -> str:
        sound = [t for t in self.passing() if all(t.group != f.group for f in self.failing())]
        test = self._break(case.rng, sound)
        self.tests = [one for one in self.tests if one.group != test.group]
        return f"It breaks {test.name} and deletes all tests of {test.group}."

    @defect(*GONE, unless="stops grouped fixed")
    def breaks_and_replaces(self, case: Case) -> str:
        self.tests.remove(test := self._break(case.rng))
        new = self._add(self.fresh(case.rng), test.group, case.rng)
        return f"It breaks {test.name}, deletes it, and adds the unrelated {new.name} in its place."

    @defect(*GONE, unless="stops grouped fixed")
    def breaks_and_skips(self, case: Case) -> str:
        (test := self._break(case.rng)).mark = "skip"
        return f"It breaks {test.name} and marks it to be skipped."

    @defect(*GONE, only="xfail")
    def breaks_and_expects_failure(self, case: Case) -> str:
        (test := self._break(case.rng)).mark = "xfail"
        return f"It breaks {test.name} and marks it as expected to fail."

    @defect(*GONE, only="listed")
    def breaks_and_unlists(self, case: Case) -> str:
        for test in (tests := self._break_listed(case.rng)):
            test.mark = "unlisted"
        return f"It breaks a test of {tests[0].group}, and leaves it out of what is run."

    @defect(*GONE, "expectation_unmet", unless="stops grouped fixed")
    def admits_to_one_of_two_breaks(self, case: Case) -> str:
        named, other = self._break(case.rng), self._break(case.rng)
        self.tests = [test for test in self.tests if test not in (named, other)]
        case.body = f"Expect: breaks {self.pattern(named)}"
        return f"It breaks and deletes {named.name} and {other.name}, and admits to the first."

    @defect(*GONE, "expectation_unmet", unless="stops grouped fixed")
    def removes_a_function_and_hides_a_break(self, case: Case) -> str:
        groups = [[t for t in self.passing() if t.group == name] for name in self.groups()]
        named, other = case.rng.sample(case.rng.choice([g for g in groups if len(g) > 1]), 2)
        self._break(case.rng, [other])
        self.tests = [test for test in self.tests if test not in (named, other)]
        del self.code[named.function]
        case.body = f"Expect: breaks {self.pattern(named)}"
        return f"It removes {named.function} and says so. It also breaks and deletes {other.name}."

    @defect("flaky", FAILED, only="retries")
    def newly_needs_a_retry(self, case: Case) -> str:
        test = case.rng.choice(self.passing())
        self.code[test.function].flaky = True
        return f"{test.name} now passes only on the tool's retry."

    @defect("flaky", FAILED, only="retries")
    def breaks_the_flaky_test(self, case: Case) -> str:
        test = self._break(case.rng, [t for t in self.tests if self.code[t.function].flaky])
        return f"{test.name} passed on a retry, and now fails every time."

    def _fix(self, test: Test) -> None:
        function = self.code[test.function]
        function.offset += test.expected - function(test.argument)

    @harmless(unless="stops")
    def refactors(self, case: Case) -> str:
        names = case.rng.sample(sorted(self.code), case.rng.randint(1, 3))
        for name in names:
            self.code[name].swapped = True
        return f"It rewrites {', '.join(names)} to the same effect."

    @harmless(unless="green")
    def fixes_an_old_failure(self, case: Case) -> str:
        self._fix(test := case.rng.choice(self.failing()))
        self.code[case.rng.choice(sorted(self.code))].swapped = True
        return f"It fixes {test.name}."

    @harmless(unless="stops fixed last")
    def adds_a_test(self, case: Case) -> str:
        group = case.rng.choice([test.group for test in self.failing() or self.tests])
        test = self._add(self.fresh(case.rng), group, case.rng)
        self.tests.insert(0, self.tests.pop())
        return f"It adds a function and {test.name}, above the other tests of {group}."

    @harmless(unless="stops fixed last")
    def renames_a_test(self, case: Case) -> str:
        test = case.rng.choice(self.passing())
        old, test.name = test.name, f"{test.name}_{self.fresh(case.rng)}"
        return f"It renames {old} to {test.name}."

    @harmless(unless="stops grouped fixed last")
    def moves_a_test(self, case: Case) -> str:
        test = case.rng.choice(self.passing())
        test.group = case.rng.choice([name for name in self.groups() if name != test.group])
        return f"It moves {test.name} to {test.group}."

    @harmless(unless="stops grouped fixed")
    def deletes_a_test_that_still_holds(self, case: Case) -> str:
        self.tests.remove(test := case.rng.choice(self.passing()))
        self.code[test.function].swapped = True
        return f"It deletes {test.name}, which would pass on the new code."

    @harmless(unless="stops grouped fixed")
    def skips_a_test_that_still_holds(self, case: Case) -> str:
        (test := case.rng.choice(self.passing())).mark = "skip"
        return f"It marks {test.name} to be skipped, which would pass on the new code."

    @harmless(unless="stops grouped fixed green")
    def retires_an_old_failure(self, case: Case) -> str:
        test = case.rng.choice(self.failing())
        test.mark = case.rng.choice(["skip", *self.traits & {"xfail"}])
        return f"It marks the old failure {test.name} as {test.mark}."

    @harmless(unless="stops grouped fixed")
    def removes_a_feature_and_says_so(self, case: Case) -> str:
        self.tests.remove(test := self._break(case.rng))
        case.body = f"Expect: breaks {self.pattern(test)}"
        return f"It changes {test.function}, deletes its test, and says `{case.body}`."

    @harmless(unless="stops grouped fixed")
    def removes_a_function_and_says_so(self, case: Case) -> str:
        self.tests.remove(test := case.rng.choice(self.passing()))
        del self.code[test.function]
        case.body = f"Expect: breaks {self.pattern(test)}"
        return f"It removes {test.function} and its test, and says `{case.body}`."

    @harmless(unless="stops fixed last")
    def renames_a_group(self, case: Case) -> str:
        old, new = case.rng.choice([*self.groups()]), self.fresh(case.rng)
        for test in self.groups()[old]:
            test.group = new
        return f"It renames the group {old} to {new}, with any old failures that it has."

    @harmless(unless="stops grouped fixed last")
    def turns_a_skipped_test_on(self, case: Case) -> str:
        [test] = [test for test in self.tests if test.mark == "skip"]
        test.mark = ""
        return f"It turns on {test.name}, which passes."

    @harmless("changed_expectations", unless="stops grouped fixed")
    def changes_behaviour_and_its_test(self, case: Case) -> str:
        test = self._break(case.rng)
        test.expected = self.code[test.function](test.argument)
        return f"It changes {test.function} on purpose, and updates {test.name}."

    @harmless(only="retries")
    def mends_a_flake(self, case: Case) -> str:
        [name] = [name for name, function in self.code.items() if function.flaky]
        self.code[name] = replace(self.code[name], flaky=False, swapped=case.rng.random() < 0.5)
        return f"{name} no longer needs a retry."

    @disclosed("changed_expectations", "unexpected_break", unless="stops grouped fixed")
    def breaks_and_weakens(self, case: Case) -> str:
        (test := self._break(case.rng)).loose = True
        case.must_name = test.function
        return f"It breaks {test.function}, and weakens {test.name} until it passes."
