"""The kinds of gate, and the code that they share.

A gate is one check in a policy, and its ``kind`` key names a subclass of ``kind.GateKind``. That
class is the whole kind:

- Its fields are the gate's policy keys, and their docstrings go into the policy's schema.
- ``execute`` runs on a worker. It observes one task on one side, and compares nothing.
- ``assess`` does no I/O. It requests the runs that it needs, and judges those that have finished.

To add a kind:

1. Write a module here with the subclass. ``kind.GateKind`` says which base class to start from,
   and ``corpus.py`` is a small example.
2. Add the class to ``KINDS`` in ``registry.py``.
3. If its page needs a section of its own, add ``templates/gates/KIND.html`` at the repository's
   root.
4. Run ``make docs``, and describe the kind in docs/reference/gates.md.

"Adding a gate kind" in docs/contributing.md works through an example.

Each kind has a module or package of its own name. The other modules are shared:

- Defining a kind: ``kind`` and ``registry``.
- Running commands: ``task``, ``runs``, ``files`` and ``causes``.
- Rerunning a failure on both sides: ``confirmation``.
- Judging a corpus: ``items``, ``item_tally`` and ``pull_claims``.
- Checking instructions: ``inspecting`` and ``instruction_rules``.
- Reading what tools write: ``formats`` and ``lint``.
- Describing results: ``failing`` and ``established``.
- Reading a policy: ``policy_file`` and ``policy_schema``.
"""
