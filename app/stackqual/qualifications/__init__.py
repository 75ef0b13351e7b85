"""A qualification from start to finish: freezing its inputs, judging it, and reading the result.

Between a webhook and a check, the service runs five tasks. A task's message carries no data. Each
task finds its work in the database, and a periodic sweep makes up for lost messages.

1. INTAKE (``github.intake``) records what the webhook reported, and marks the affected pulls as
   stale. A stale pull has no verdict. On SQLite, the webhook's own request does this step.
2. REFRESH (``refresh``) fetches each stale pull, resolves its stack and freezes its inputs
   (``inputs``). If they differ from the previous ones, it opens a new qualification, which starts
   out dirty.
3. ADVANCE (``advance``) passes each dirty qualification's facts to the pure ``core.walk``. It
   queues the jobs that the walk still needs, and stores the judgement so far.
4. WORK (``stackqual_workers``) runs those jobs, stores their observations, and marks the waiting
   qualifications as dirty again. Steps 3 and 4 repeat until the walk needs no more jobs.
5. REPORT (``github.outbox``) writes to GitHub the checks of each pull whose ``status`` changed.
   ``github.reporting`` and ``core.checks`` decide what they say.

``stackqual check`` replaces steps 1 and 2 with ``local_check``, runs steps 3 and 4 in its own
process, and prints the result.

ADVANCE also carries on the requests of ``remake``, which makes outputs again that are not stored.

Of the other modules, ``requalification``, ``merge_groups`` and ``review_approvals`` help REFRESH,
``old_tests`` writes a tree for a job, and ``repro`` and ``bisect`` run one failure again in an
``experiment``, without a qualification. The rest read qualifications for the pages, the API and the
command line.
"""
