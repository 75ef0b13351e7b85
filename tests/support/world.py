"""A made-up machine on which ``plan``'s jobs can be carried out with no I/O."""

import random
from collections import defaultdict
from dataclasses import dataclass, replace

from hypothesis import strategies as st

from stackqual.core.corpora import Item
from stackqual.core.facts import Facts, Fault, Inputs, PolicyFile, Requests
from stackqual.core.observations import Observation, Status
from stackqual.core.reasons import Code, Reason
from stackqual.core.records import digest
from stackqual.core.stack import Change, ComposedCommit, Stack
from stackqual.core.walk import judge, walk
from stackqual.gates.policy_file import parse_policy

GATES = {
    "unit": 'kind = "command"\nrun = "unit"',
    "format": 'kind = "command"\nrun = "format {changed}"',
    "corpus": 'kind = "corpus"\ncorpus = "c"\nrun = "corpus {input}"',
    "rewriter": 'kind = "rewriter"\ncorpus = "c"\nrun = "{base}/rewrite {input}"',
    "numerics": 'kind = "numerical"\ncorpus = "c"\nformat = "text"\nmatrix = { m = [0, 1] }\n'
    'run = "run {m} {input}"\nreference = "model {m} {input}"',
}


class Evidence:
    def __init__(self, items, rows=()):
        self.listing = items
        self.recipes = defaultdict(lambda: defaultdict(dict))
        for row in rows:
            self.add(*row)

    def add(self, recipe, task, attempt, observation):
        self.recipes[recipe][task][attempt] = observation

    def rows(self):
        return [
            (recipe, task, attempt, observation)
            for recipe, tasks in self.recipes.items()
            for task, attempts in tasks.items()
            for attempt, observation in attempts.items()
        ]

    def observations(self, recipe):
        return self.recipes.get(recipe, {})

    def text(self, blob):
        return None

    def items(self, listing):
        return self.listing


@dataclass(frozen=True)
class World:
    """What each run shows depends on the seed and the run alone, never on when it is made."""

    seed: int
    gates: tuple
    optional: tuple
    items: int
    trouble: float
    """How often something is broken on a tree."""
    unsteadiness: float
    faults: float
    stacked: bool
    audited: bool
    rerun: bool

    def facts(self, rows=(), faults=None):
        text = '[builds.default]\nrun = "make"\n[corpora.c]\npath = "c"\n' + "".join(
            f"[gates.{name}]\n{GATES[name]}\nrequired = {str(name not in self.optional).lower()}\n"
            for name in self.gates
        )
        finding = Reason(code=Code.NEEDS_REBASE, message="", next_step="")
        stack = Stack(
            repo="a/b",
            number=1,
            pull="a/b#1",
            title="",
            draft=False,
            head="head",
            target="main",
            base="base",
            baseline=ComposedCommit(commit="", tree="baseline" if self.stacked else "base"),
            candidate=ComposedCommit(commit="", tree="candidate"),
            changes=(Change(path="x.c", status="modified"),),
            reasons=() if self.audited else (finding,),
        )
        items = [Item(f"item{n}", digest(n), key=digest(n)) for n in range(self.items)]
        return Facts(
            inputs=Inputs(stack=stack, base_tree="base", policy=PolicyFile(name="p", text=text)),
            policy=parse_policy(text, "p"),
            requests=Requests(survey="s", reruns=dict.fromkeys(self.gates * self.rerun, "r")),
            evidence=Evidence(items, rows),
            faults=dict(faults or {}),
        )

    def status(self, recipe, task, attempt):
        unsteady = self._chance(recipe.key, task.key, attempt)
        steady = self._chance(recipe.key, task.key)
        if unsteady.random() < self.unsteadiness:
            return unsteady.choice(list(Status))
        return steady.choice(list(Status)) if steady.random() < self.trouble else Status.OK

    def observe(self, job, task, attempt):
        recipe = job.recipe
        if recipe.action == "survey":
            return Observation(Status.OK, detail=surveyed(recipe.toolchains))
        if recipe.action == "scout":
            return Observation(Status.OK)
        if recipe.action == "list":
            return Observation(Status.OK if self.items else Status.FAILED, blobs={"items": "l"})
        status = self.status(recipe, task, attempt)
        chance = self._chance("size", recipe.key, task.key)
        return Observation(
            status,
            message=status.value,
            output=chance.choice("ab") if status is Status.OK else None,
            defects={chance.choice("xy"): (chance.randint(1, 2),)}
            if status is Status.WRONG
            else {},
            blobs={"reference": "numbers"},
            rerun=job.goal.rerun,
        )

    def settle(self, order, watch=lambda walked: None):
        """Deliver a few results at a time, chosen by ``order``, until no job is wanted."""
        facts = self.facts()
        while (walked := walk(facts)).needed:
            watch(walked)
            job = order.choice(walked.needed).job
            known = facts.evidence.observations(job.recipe.key)
            todo = [(t, job.goal.next_attempt(known.get(t.key, {}))) for t in job.tasks]
            runnable = [
                (task, attempt)
                for task, attempt in todo
                if attempt
                and self._chance("fault", job.recipe.key, task.key, attempt).random() >= self.faults
            ]
            if not runnable:
                facts = replace(facts, faults={**facts.faults, job.digest: Fault(message="down")})
                continue
            for task, attempt in order.sample(runnable, order.randint(1, len(runnable))):
                facts.evidence.add(
                    job.recipe.key, task.key, attempt, self.observe(job, task, attempt)
                )
        return facts

    def verdict(self, order):
        return judge(self.settle(order)).verdict

    def _chance(self, *what):
        return random.Random(repr((self.seed, *what)))


names = st.sampled_from(sorted(GATES))
worlds = st.builds(
    World,
    seed=st.integers(0, 2**32),
    gates=st.lists(names, min_size=1, max_size=4, unique=True).map(tuple),
    optional=st.lists(names, max_size=1).map(tuple),
    items=st.sampled_from([3, 2, 1, 3, 4, 0]),
    trouble=st.sampled_from([0.15, 0.05, 0.3, 0]),
    unsteadiness=st.sampled_from([0, 0, 0.1]),
    faults=st.sampled_from([0, 0, 0, 0.05]),
    stacked=st.booleans(),
    audited=st.sampled_from([True] * 7 + [False]),
    rerun=st.sampled_from([False, False, True]),
)


def surveyed(toolchains):
    keys = [toolchain.key for toolchain in toolchains]
    return dict.fromkeys(keys, "machine") | {"reports": {key: {"id": "machine"} for key in keys}}
