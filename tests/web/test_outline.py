from hypothesis import given
from hypothesis import strategies as st

from stackqual.services.views.outline import stacks

NAMES = st.sampled_from("abcdefg")


def test_only_a_fork_indents():
    below = {"a": set(), "b": {"a"}, "c": {"b"}, "d": {"b"}, "e": {"c"}, "f": {"merged"}}
    assert [[(p.pull, *p.guides) for p in stack] for stack in stacks(below)] == [
        [("f",)],
        [("a",), ("b",), ("c", "fork"), ("e", "through"), ("d", "last_fork")],
    ]


@given(st.dictionaries(NAMES, st.sets(NAMES)))
def test_every_pull_is_placed_once_even_in_a_cycle(below):
    assert sorted(place.pull for stack in stacks(below) for place in stack) == sorted(below)


@given(st.dictionaries(NAMES, st.sets(NAMES)))
def test_a_pull_comes_after_its_prerequisites_in_their_stack(edges):
    below = {pull: {p for p in under if p < pull and p in edges} for pull, under in edges.items()}
    for stack in stacks(below):
        order = [place.pull for place in stack]
        assert all(below[pull] <= set(order[:n]) for n, pull in enumerate(order))
