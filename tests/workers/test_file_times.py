"""A work tree waits until an edit would get another time than its files have."""

from hypothesis import given
from hypothesis import strategies as st

from stackqual_workers.folders import seconds_until_later

SECOND = 10**9


@given(st.integers(SECOND, 9 * SECOND), st.integers(0, 2 * SECOND), st.sampled_from([7**7, SECOND]))
def test_a_later_edit_gets_a_later_time_however_coarse_the_times_are(written, passed, step):
    stored, now = written - written % step, written + passed
    wait = seconds_until_later(stored, now)
    edited = now + int(wait * SECOND)
    assert edited - edited % step > stored
    assert wait < (1.1 if step == SECOND else 0.02)
