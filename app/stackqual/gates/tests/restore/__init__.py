"""Puts the baseline's version of a suite's tests on the candidate's code.

These modules work on the paths and texts of files, and do no I/O. ``qualifications`` reads the
files from git and writes the resulting tree.

- ``paths`` sorts the changed files into tests, mixed files and code, by their names.
- ``discovery`` finds further tests by reading what the gate's command and the build files run.
- ``restoration`` decides what becomes of each file, and lists what the pull does to the tests.
- ``registrations`` restores the statements that register tests in a build file.
- ``merging`` combines old tests with new code inside one file.

One rule applies throughout: a file that may not be a test keeps the candidate's version. Restoring
product code by mistake would undo the pull's defect, and the old tests would then pass.
"""
