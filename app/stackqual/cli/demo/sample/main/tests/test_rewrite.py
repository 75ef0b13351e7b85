import unittest

from hotswap.errors import FormatError, RefusalError
from hotswap.rewrite import rewrite
from model.launch import run

from . import corpus, instructions


class RewriteTest(unittest.TestCase):
    def test_vector_loads_leave_their_clause(self) -> None:
        names = [each.name for each in instructions(rewrite(corpus("plain/copy")))]
        assert names[names.index("global_load_b128") - 1] != "s_clause"

    def test_results_are_kept(self) -> None:
        data = corpus("plain/add")
        assert run(rewrite(data)) == run(data)

    def test_data_is_left_alone(self) -> None:
        assert rewrite(corpus("data/squares")) == corpus("data/squares")

    def test_an_unknown_instruction_is_refused(self) -> None:
        with self.assertRaisesRegex(RefusalError, "unknown instruction"):
            rewrite(corpus("plain/indirect_call"))

    def test_a_truncated_file_is_an_error(self) -> None:
        with self.assertRaisesRegex(FormatError, "truncated"):
            rewrite(corpus("plain/copy")[:500])
