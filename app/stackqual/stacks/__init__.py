"""Stacks: finding a pull's prerequisites, correcting them, and restacking a pull onto them.

Start reading at ``resolve``, which turns a pull into a ``Stack``. The service calls it through
``stored``, and the command line through ``local``. It uses ``graph`` to follow the edges, ``bases``
to classify base branches, and ``declarations`` to read the pull's text.

Before a stack is qualified, ``change_ids`` identifies its own change, ``policies`` reads its
policy, ``checkouts`` adds submodules and Git LFS content, and ``run_approvals`` decides whether its
code may run. ``edits``, ``restack`` and ``probe_candidates`` help to correct a stack.
"""
