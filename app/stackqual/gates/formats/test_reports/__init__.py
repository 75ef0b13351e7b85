"""Reads the results that test runners write or print.

- ``reader`` is the entry point. It picks the right parser, and condenses the results for storage.
- ``cases`` has the types that all parsers produce, and counts what failed inside a failing test.
- ``junit`` and ``lit`` parse report files.
- ``programs`` parses the output of test programs: GoogleTest, Catch2, TAP and ``cargo test``.
- ``harnesses`` parses the output of the tools that run such programs: Automake, CTest and Meson.
- ``retries`` joins a runner's own retries of a test into one result.
- ``tree`` gives the parsers access to the tree, and finds each test's source file.

A parser never reports an unclear result as a pass. A sign that tests are missing becomes a *gap* in
the report, which makes the report partial.
"""
