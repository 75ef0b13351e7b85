import unittest

from hotswap.rewrite import rewrite

from . import corpus, instructions


class ShrinkTest(unittest.TestCase):
    def test_clauses_leave_nothing_behind(self) -> None:
        data = corpus("plain/copy")
        kept = [each.bits for each in instructions(data) if each.name != "s_clause"]
        assert [each.bits for each in instructions(rewrite(data))] == kept
