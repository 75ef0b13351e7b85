"""Whose caches a build may read, and who may reuse its result."""

from stackqual.core.facts import Inputs, PolicyFile
from stackqual.core.preparation import steps_to
from stackqual.core.stack import Layer, Prerequisite, Stack


def inputs(needs, trees, **more):
    """``needs`` has the pulls in order, each with those that it depends on."""
    *below, top = needs
    stack = Stack(
        **dict.fromkeys(("repo", "title", "head", "base"), ""),
        number=1,
        pull=top,
        draft=False,
        target="main",
        layers=tuple(Layer(pull, "", "") for pull in needs),
        prerequisites=tuple(
            Prerequisite(
                pull=pull,
                head="",
                source="text",
                merged=False,
                needed_by=tuple(other for other in needs if pull in needs[other]),
            )
            for pull in below
        ),
    )
    how = {"base_tree": "target", "policy": PolicyFile(name=""), **more}
    return Inputs(stack=stack, layer_trees=trees, **how)


def scope(inputs, tree):
    return steps_to(inputs, "default", tree, tree)[-1].scope


def test_a_result_outlasts_the_landing_of_a_prerequisite():
    before = inputs({"a": "", "b": "a"}, ("target", "A", "B"))
    after = inputs({"b": ""}, ("A", "B"), base_tree="A")
    assert scope(before, "B").key == scope(after, "B").key
    assert scope(before, "A").key != scope(after, "A").key


def test_a_pull_that_depends_on_two_others_cannot_carry_ones_cache_to_the_other():
    # Pull a changes nothing in the end, so the tree under c is that of b alone.
    both = inputs({"a": "", "b": "", "c": "ab"}, ("target", "target", "B", "C"))
    alone = inputs({"b": ""}, ("target", "B"))
    assert (scope(both, "B").pulls, scope(alone, "B").pulls) == (("a", "b"), ("b",))
    assert scope(both, "B").key != scope(alone, "B").key


def test_code_from_another_repository_never_writes_to_the_targets_cache():
    grafted = inputs({"a": ""}, ("with", "A"), elsewhere={"acme/other": "tree"})
    assert [len(step.scope.pulls) for step in steps_to(grafted, "default", "A", "A")] == [0, 1, 2]


def test_a_probes_tree_starts_from_the_target_and_keeps_nothing():
    steps = steps_to(inputs({"a": "", "b": "a"}, ("target", "A", "B")), "default", "P", "P")
    assert [(step.tree, step.scope.kept) for step in steps] == [("target", True), ("P", False)]


def test_a_layer_that_leaves_the_builds_inputs_alone_shares_the_build_below():
    sources = {"default": {"target": "old", "A": "new", "C": "new"}}
    stack = inputs({"a": "", "b": "a", "c": "b"}, ("target", "A", None, "C"), sources=sources)
    steps = steps_to(stack, "default", "C", "new")
    assert [(step.tree, step.scope.pulls) for step in steps] == [("target", ()), ("C", ("a",))]
