from stackqual.core.pulls import MOST_PULLS
from stackqual.stacks.graph import BaseBranches, build_graph
from tests.support.pulls import MemoryPulls, codes, make_pull, name


def branches(*pulls):
    return BaseBranches(MemoryPulls(pulls), "main")


def graph(*pulls):
    """Of the last pull."""
    return build_graph(branches(*pulls), pulls[-1], lambda pull: pull.state == "merged")


def numbers(graph):
    return [int(p.pull.partition("#")[2]) for p in graph.prerequisites()]


def test_a_diamond_lists_each_pull_once_whatever_the_order_of_the_text():
    below = make_pull(30), make_pull(9, base_branch="pr30"), make_pull(10, "Depends on #30")
    for text in ("Depends on #9, #10", "Depends on #10, ACME/Widgets#9"):
        found = graph(*below, make_pull(4, text))
        assert numbers(found) == [30, 9, 10]
        assert found.prerequisites()[0].needed_by == (name(9), name(10))


def test_a_preferred_order_yields_to_the_edges():
    pulls = make_pull(1), make_pull(2, "Depends on #1"), make_pull(3)
    found = graph(*pulls, make_pull(4, "Depends on #2, #3"))
    assert numbers(found.ordered({name(1): [name(3)]})) == [3, 1, 2]
    assert numbers(found.ordered({name(1): [name(2)]})) == [3, 1, 2]


def test_a_base_branch_names_an_open_pull_of_this_repository_first():
    top = make_pull(9, "Depends on #1", base_branch="topic")
    found = graph(
        make_pull(1, head_branch="topic"),
        make_pull(2, head_branch="topic", state="closed"),
        make_pull(3, head_branch="topic", from_fork=True),
        top,
    )
    assert [(p.pull, p.source) for p in found.prerequisites()] == [(name(1), "base_branch")]


def test_the_default_branch_names_no_pull():
    assert numbers(graph(make_pull(1, head_branch="main", base_branch="old"), make_pull(2))) == []


def test_the_target_is_where_the_bottom_merges():
    top = make_pull(2, base_branch="pr1")
    assert branches(make_pull(1, base_branch="release"), top).target(top) == "release"
    assert branches(make_pull(1, base_branch="pr2"), top).target(top) == "main"


def test_a_cycle_is_shown_as_a_path():
    ring = [make_pull(n, f"Depends on #{n % 3 + 1}") for n in (1, 2, 3)]
    [reason] = graph(*ring, make_pull(4, "Depends on #2")).reasons
    assert reason.code == "cycle"
    assert " → ".join(map(name, (2, 3, 1, 2))) in reason.message
    assert graph(make_pull(1, "Depends on #1")).reasons[0].pulls == (name(1),)


def test_unknown_and_abandoned_prerequisites_at_any_depth():
    found = graph(
        make_pull(1, state="closed"),
        make_pull(2, "Depends on #1 and #99"),
        make_pull(3, base_branch="pr2"),
    )
    assert [(reason.code, reason.pulls) for reason in found.reasons] == [
        ("abandoned_prerequisite", (name(1),)),
        ("unknown_prerequisite", (name(99),)),
    ]


def test_what_a_merged_pull_needed_no_longer_matters():
    found = graph(make_pull(1, "Depends on #2, #99", state="merged"), make_pull(2, "Depends on #1"))
    assert (found.reasons, numbers(found)) == ((), [1])


def test_the_limit():
    chain = [make_pull(n, base_branch=f"pr{n - 1}") for n in range(1, 1501)]
    assert numbers(graph(*chain[:MOST_PULLS])) == list(range(1, MOST_PULLS))
    assert codes(graph(*chain[: MOST_PULLS + 1]).reasons) == ["stack_too_large"]
    assert codes(graph(*chain).reasons) == ["stack_too_large"]
    assert branches(*chain).target(chain[-1]) == "pr0"
