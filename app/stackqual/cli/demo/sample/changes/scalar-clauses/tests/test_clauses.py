import unittest

from hotswap.rewrite import rewrite

from . import corpus, instructions


class ClauseTest(unittest.TestCase):
    def test_scalar_loads_keep_their_clause(self) -> None:
        names = [each.name for each in instructions(rewrite(corpus("plain/copy")))]
        assert names[:2] == ["s_clause", "s_load_b128"]
