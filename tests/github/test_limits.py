"""The rate limits and the cache, with no server."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackqual.github.client import Cache, CachedResponse
from stackqual.github.transport import RateLimits

SPENT = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1300"}


class Clock:
    now = 1000.0

    def time(self):
        return self.now


@pytest.mark.parametrize(
    ("status", "headers", "message", "wait"),
    [
        (429, {"retry-after": "7"} | SPENT, "", 7),
        (403, {"retry-after": "7"}, "", 7),
        (403, SPENT, "", 300),
        (403, SPENT | {"date": "Thu, 01 Jan 1970 00:20:00 GMT"}, "", 100),
        (403, SPENT | {"x-ratelimit-reset": "5"}, "", 1),
        (429, {"retry-after": "soon"}, "", 60),
        (429, {"retry-after": "99999999"}, "", 3600),
        (403, {}, "You have exceeded a secondary rate limit", 60),
        (403, {"x-ratelimit-remaining": "9"}, "Resource not accessible", 0),
        (500, {}, "rate limit", 0),
    ],
)
def test_how_long_a_refusal_blocks_requests(status, headers, message, wait):
    limits = RateLimits(Clock())
    assert limits.observe(status, headers, message) == limits.admit("GET", "/") == wait


def test_the_back_off_doubles_until_a_success():
    limits = RateLimits(Clock())
    waits = [limits.observe(status, {}, "") for status in (429, 429, 429, 200, 429)]
    assert waits == [60, 120, 240, 0, 60]


@settings(max_examples=20)
@given(st.randoms(use_true_random=True), st.sampled_from([0, 0.5, 4]))
def test_posts_stay_within_both_windows(chance, gap):
    clock = Clock()
    limits, posts, comments = RateLimits(clock), [], []
    while len(comments) < 550:
        path = chance.choice(["/issues/1/comments", "/check-runs"])
        clock.now += chance.randint(0, 2) * gap
        clock.now += (wait := limits.admit("POST", path))
        assert not wait or limits.admit("POST", path) == 0
        assert limits.admit("GET", path) == limits.admit("PATCH", path) == 0
        posts.append(clock.now)
        comments += [clock.now] * ("issues" in path)
    assert all(b - a >= 60 for a, b in zip(posts, posts[80:], strict=False))
    assert all(b - a >= 3600 for a, b in zip(comments, comments[500:], strict=False))


def test_comments_that_wait_do_not_hold_up_checks():
    clock = Clock()
    limits = RateLimits(clock)
    while not limits.admit("POST", "/issues/1/comments"):
        clock.now += 1
    assert (clock.now, limits.admit("POST", "/check-runs")) == (1500, 0)


def test_the_cache_drops_what_was_used_longest_ago():
    cache, page = Cache(25_000), CachedResponse(random.Random(0).randbytes(10_000), "tag", None)
    for url in "abaac":
        cache.put(url, page)
    assert [url for url in "abc" if cache.get(url)] == ["a", "c"]
    cache.put("a", CachedResponse(b"", None, None))
    cache.put("huge", CachedResponse(random.Random(1).randbytes(30_000), "tag", None))
    assert not cache.get("a")
    assert not cache.get("huge")
    assert cache.get("c") == page
