from functools import cache
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from stackqual.core.probe import shrink


def test_any_two_of_forty_two_are_found_in_thirteen_tries():
    for pair in combinations(range(42), 2):
        works = cache(lambda some, pair=pair: set(pair) <= some)
        assert shrink(range(42), lambda some, works=works: works(frozenset(some))) == list(pair)
        assert works.cache_info().misses <= 13


@given(st.lists(st.frozensets(st.integers(0, 11), min_size=1), min_size=1, max_size=3))
def test_what_is_left_works_and_nothing_more_can_go(alternatives):
    def works(some):
        return any(needed <= set(some) for needed in alternatives)

    found = shrink(range(12), works)
    assert works(found)
    assert not any(works(set(found) - {one}) for one in found)
