import re
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from stackqual.qualifications.inbox import sorted_stacks
from stackqual.qualifications.whole_stack import StackEdge
from stackqual.web.pages.pulls import draw

NAMES = st.sampled_from("abcdefg")


def test_a_chain_stays_together():
    below = {"a": set(), "b": {"a"}, "c": {"b"}, "d": {"b"}, "e": {"c"}, "f": {"merged"}}
    assert sorted_stacks(below) == [["f"], ["a", "b", "c", "e", "d"]]


def test_what_depends_on_a_cycle_comes_after_it():
    assert sorted_stacks({"a": {"b"}, "b": {"c"}, "c": {"b"}}) == [["b", "a", "c"]]


@given(st.dictionaries(NAMES, st.sets(NAMES)))
def test_every_pull_is_placed_once_even_in_a_cycle(below):
    assert sorted(pull for stack in sorted_stacks(below) for pull in stack) == sorted(below)


@given(st.dictionaries(NAMES, st.sets(NAMES)))
def test_a_pull_comes_after_its_prerequisites_in_their_stack(edges):
    below = {pull: {p for p in under if p < pull and p in edges} for pull, under in edges.items()}
    for order in sorted_stacks(below):
        assert all(below[pull] <= set(order[:n]) for n, pull in enumerate(order))


EDGES = st.dictionaries(st.tuples(NAMES, NAMES), st.sampled_from(["declared", "carried", "probe"]))


@given(EDGES)
def test_a_drawing_loses_no_dependency_and_runs_through_no_other_pull(kinds):
    edges = [StackEdge(pull=a, needs=b, kind=kind) for (a, b), kind in kinds.items() if a != b]
    drawing = draw("abcdefg", edges)
    drawn = [line.edge for line in drawing.lines]
    for shown in (("declared",), ("declared", "carried", "probe")):
        assert closure(drawn, shown) == closure(edges, shown)
    for line in drawing.lines:
        top, bottom = sorted("abcdefg".index(end) for end in (line.edge.pull, line.edge.needs))
        lane = int(re.search(r"(\d+) \d+V", line.path)[1])
        assert all(x != lane for x, _ in drawing.nodes[top + 1 : bottom])
        assert line.backward == (line.edge.needs > line.edge.pull)


def closure(edges, kinds):
    pairs = {(edge.pull, edge.needs) for edge in edges if edge.kind in kinds}
    for _ in range(3):
        pairs |= {(a, d) for a, b in pairs for c, d in pairs if b == c}
    return pairs


def test_a_stack_in_which_each_declares_all_below_takes_one_lane():
    names = [str(n) for n in range(40)]
    edges = [StackEdge(pull=b, needs=a, kind="declared") for a, b in combinations(names, 2)]
    drawing = draw(names, edges)
    assert (len(drawing.lines), len({x for x, _ in drawing.nodes})) == (39, 1)
