import unittest

from hotswap.rewrite import rewrite
from model.launch import run

from . import instructions, library


class PackedTest(unittest.TestCase):
    def test_four_multiplications_become_two(self) -> None:
        names = [each.name for each in instructions(rewrite(library("blas")))]
        assert (names.count("v_mul_f32"), names.count("v_pk_mul_f32")) == (0, 2)

    def test_results_are_kept(self) -> None:
        for name in ("activations", "blas"):
            assert run(rewrite(library(name))) == run(library(name))
