import unittest

from hotswap.hazards import switch_mode
from hotswap.isa import Mode, words


class SwitchModeTest(unittest.TestCase):
    def test_the_wait_comes_first(self) -> None:
        assert switch_mode(Mode(src1=1), Mode(src0=1)) == words(0xBFC50000, 0xBF860401)

    def test_staying_costs_nothing(self) -> None:
        assert switch_mode(Mode(dst=2), Mode(dst=2)) == b""
