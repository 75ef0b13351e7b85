"""The search for the commit to blame, on random histories."""

from math import ceil, log2

from hypothesis import given, settings
from hypothesis import strategies as st

from stackqual.qualifications.bisect import suspects

quick = settings(max_examples=60, derandomize=True, deadline=None)


@st.composite
def histories(draw):
    """Each commit's parents. The last reaches them all."""
    parents = {}
    for number in range(draw(st.integers(1, 12))):
        parents[str(number)] = sorted(
            draw(st.sets(st.sampled_from([*parents, ""]), max_size=2)) - {""}
        )
    parents["head"] = [c for c in parents if not any(c in above for above in parents.values())]
    return parents


def reach(parents, commit):
    return {commit}.union(*(reach(parents, parent) for parent in parents[commit]))


@quick
@given(histories(), st.data())
def test_the_cause_is_found_or_is_among_the_suspects(parents, data):
    cause = data.draw(st.sampled_from(list(parents)))
    skipped = data.draw(st.sets(st.sampled_from(list(parents)[:-1])))
    tried = []

    def fails(commit):
        tried.append(commit)
        return None if commit in skipped else cause in reach(parents, commit)

    found = suspects(parents, "head", fails)
    assert cause in found
    assert set(found[:-1]) <= skipped
    assert len(tried) == len(set(tried))


@quick
@given(histories(), st.data())
def test_where_a_failure_comes_and_goes_the_blamed_commits_parents_work(parents, data):
    failing = data.draw(st.sets(st.sampled_from(list(parents)))) | {"head"}
    [blamed] = suspects(parents, "head", failing.__contains__)
    assert blamed in failing
    assert failing.isdisjoint(parents[blamed])


def test_a_line_of_commits_takes_log_n_tries():
    parents = {str(n): [str(n - 1)] * (n > 0) for n in range(100)}
    for cause in range(100):
        tried = []

        def fails(commit, tried=tried, cause=cause):
            tried.append(commit)
            return int(commit) >= cause

        assert suspects(parents, "99", fails) == [str(cause)]
        assert len(tried) <= ceil(log2(100))
