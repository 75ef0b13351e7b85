import unittest

from hotswap.isa import words
from hotswap.permute import gather_bytes


class GatherBytesTest(unittest.TestCase):
    def test_even_bytes(self) -> None:
        # v_perm_b32 v1, v3, v2, 0x6040200
        assert gather_bytes(1, 2, range(0, 8, 2)) == words(0xD6440001, 0x03FE0503, 0x06040200)

    def test_a_pair_has_eight_bytes(self) -> None:
        with self.assertRaisesRegex(ValueError, "four bytes"):
            gather_bytes(1, 2, range(6, 10))
