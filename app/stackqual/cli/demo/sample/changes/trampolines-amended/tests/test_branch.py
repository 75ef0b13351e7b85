import unittest

from hotswap.branch import branch
from hotswap.errors import RefusalError


class BranchTest(unittest.TestCase):
    def test_a_distant_target_is_refused(self) -> None:
        with self.assertRaisesRegex(RefusalError, "out of reach"):
            branch(0, 1 << 20)
