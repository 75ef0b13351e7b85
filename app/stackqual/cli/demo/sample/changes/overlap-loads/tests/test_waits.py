import unittest

from hotswap.rewrite import rewrite

from . import corpus, instructions


class OverlapTest(unittest.TestCase):
    def test_only_the_last_group_of_loads_is_waited_for(self) -> None:
        names = [each.name for each in instructions(rewrite(corpus("plain/gemm_m16")))]
        assert names.count("s_wait_loadcnt") == 1
        assert "global_load_b128" not in names[names.index("s_wait_loadcnt") :]
