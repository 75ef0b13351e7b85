"""What people and labs add to a verdict, and the diffs that they read.

- ``findings``: raising, repairing and closing findings. ``finding_parser`` reads them from
  comments, and ``repairs`` verifies their repairs.
- ``decisions``: approvals, waivers, and permission to use a pull's own policy.
- ``attestations``: results that labs report for external gates.
- ``references``: frozen qualifications, and pulls that are marked as snapshots.
- ``diffs``: a pull's revisions, and the differences between them.

A change that can affect a verdict calls ``qualifications.advance.rejudge`` in its transaction.
"""
