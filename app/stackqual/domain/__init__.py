"""The words and rules of the product. Nothing here does I/O.

Start at ``core``. It takes ``Facts`` through an ``Assessment``, which hands each gate a ``Trial``.
The gate asks the trial's ``Ledger`` for ``Observation``s, and each that is missing becomes a job.
"""
