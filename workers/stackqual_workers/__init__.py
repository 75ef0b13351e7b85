"""Workers: they claim jobs and run a repository's commands.

From the outside in:

- A process (``embedded``, ``scheduler`` or ``worker``) has a ``Machine`` that its jobs share, and a
  ``Crew`` of threads, some of which run the ``JobLoop``.
- Each job that it claims is a ``Shift``, with a lease, a ``Feed`` of tasks and a ``Workspace``.
  One of the ``executors`` carries it out, in a ``WorkTree`` from the ``TreePool``.
- Each thread of the job has a ``Booth``: one ``runner`` process, which the ``sandbox`` wraps.
- Each task has a ``Station``, a scratch folder in that booth. A gate sees the two as a ``Bench``.
"""
