"""The ``tests`` gate, which compares each test of a suite with the same test on the baseline.

A worker runs the suite on one side and stores an observation:

- ``execution`` runs the command and reads its results with ``gates.formats.test_reports``.
- ``completion`` decides whether a run with failures ran to its end.

The gate then judges the stored observations, without I/O:

- ``gate`` has the policy keys, requests the runs that it needs, and gives the result. Start there.
- ``runs`` unpacks the stored runs.
- ``comparison`` decides how each test changed between the two sides.

A pull could hide a break by deleting, disabling or editing the test that shows it. To catch that,
the gate also runs the *old tests*: the baseline's version of the tests, on the candidate's code.

- ``restore`` works out the tree that has the old tests.
- ``old_version`` requests that tree, its build and its runs.
- ``removed`` judges the removed and edited tests that the reports name.
- ``unregistered`` judges the removals that only the diff shows.
- ``claims`` matches ``Expect: breaks`` lines with the tests that a pull means to break.
"""
