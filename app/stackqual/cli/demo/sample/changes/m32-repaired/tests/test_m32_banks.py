import unittest

from hotswap.rewrite import rewrite
from model.launch import move_to_bank, run

from . import corpus


class M32BanksTest(unittest.TestCase):
    def test_scales_come_from_bank_0_in_any_mode(self) -> None:
        data = move_to_bank(corpus("m32/all_banked"), 2)
        assert run(rewrite(data)) == run(data)
