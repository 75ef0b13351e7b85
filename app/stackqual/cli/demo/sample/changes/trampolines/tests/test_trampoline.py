import unittest

from hotswap.elf import CodeObject
from hotswap.errors import RefusalError
from hotswap.scratch import scratch
from hotswap.trampoline import detour
from model.launch import run

from . import corpus, instructions


class TrampolineTest(unittest.TestCase):
    def setUp(self) -> None:
        self.data = corpus("plain/add")
        self.image = CodeObject(self.data)
        self.add = next(each for each in instructions(self.data) if each.name == "v_add_f32")

    def test_a_moved_instruction_still_runs(self) -> None:
        detour(self.image, self.add, self.add.code)
        assert self.image.data != self.data
        assert run(bytes(self.image.data)) == run(self.data)

    def test_code_that_would_reach_the_next_segment_is_refused(self) -> None:
        with self.assertRaisesRegex(RefusalError, "no room"):
            detour(self.image, self.add, bytes(8192))

    def test_scratch_lies_above_the_kernels_registers(self) -> None:
        assert scratch(self.image.kernels()[0], instructions(self.data), 4) == 68
