"""Workers claim jobs from the queue and run a repository's commands.

A job runs through these modules, from the outside in:

1. ``embedded`` (inside ``check`` and ``serve``) or ``fleet`` (``stackqual scheduler`` and
   ``stackqual worker``) starts a worker process. All its jobs share one ``machine.Machine``.
2. A Celery message (``tasks``) or the periodic sweep (``scheduling``) wakes the process's
   ``task_threads``, and a ``check`` wakes them directly. Messages carry no data; jobs, leases and
   results are in the database.
3. A thread in ``job_loop`` claims a job. A ``job_run.JobRun`` renews the job's lease and records
   its results, and a ``workspace.TaskQueue`` hands out its tasks.
4. One of the ``executors`` runs the job, with a ``workspace.Workspace`` for its temporary files.
   Checkouts are built in ``work_trees``, with the help of ``caches``.
5. Each thread of the job has a ``scratch.ScratchRunner``, which gives every task a scratch folder.
   A gate kind sees the runner and the folder as its ``TaskContext``.
6. ``runner_process`` sends each command to ``runner``, a script that starts it and enforces its
   limits. The runner and its commands are inside the ``sandbox``, if there is one.

``repro`` runs single tasks through steps 4 to 6, without the queue.
"""
