"""The product's terms and rules. Nothing in this package does I/O.

Start reading at ``walk``, which turns the ``Facts`` of a qualification into a verdict. It runs an
``Assessment``, which gives each gate a ``GateContext``. The gate asks the context's ``Ledger`` for
observations, and each observation that is missing becomes a job for the queue.

``merge_blockers`` then takes the verdict and the pull's status, and decides whether it is ready.
"""
