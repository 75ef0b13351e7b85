"""Decides whether a run in which tests failed ran to its end.

A test that fails on both sides is excused. But if that failure stopped the run, the tests after it
never ran, and a new break among them would go unnoticed. A run with a failure therefore counts as
complete only if each layer that started tests shows that it continued. Wherever that is not shown,
the report gets a *gap*: a sentence that says what may not have run.

- ``rule`` is the entry point, which checks the three layers.
- ``runners`` checks the test runners, and tools such as Maven that start several of them.
- ``scripts`` checks the shell scripts.
- ``make`` checks Make.
- ``shell`` works out which commands a script skips after a failure, and ``shell_syntax`` parses
  scripts for it.
"""
