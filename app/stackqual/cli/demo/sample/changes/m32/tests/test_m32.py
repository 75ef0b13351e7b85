import unittest

from hotswap.rewrite import rewrite
from model.launch import move_to_bank, run

from . import corpus, instructions


class M32Test(unittest.TestCase):
    def test_the_lowering_matches_the_model(self) -> None:
        data = move_to_bank(corpus("m32/all_banked"), 0)
        lowered = rewrite(data)
        assert not any("32x16x128" in each.name for each in instructions(lowered))
        assert run(lowered) == run(data)
