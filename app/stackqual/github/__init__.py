"""Everything that knows GitHub's API and payloads. The packages below this one see neither.

From GitHub to the database:

1. A change arrives as a webhook delivery (``intake``), or ``polling`` notices it and reads the
   pull. Deliveries can be late, repeated or lost, so a service with credentials also reads a pull
   after each delivery about it.
2. Both routes pass what they have to ``recording``. It keeps the newest version of each pull,
   comment and review, and marks a changed pull as stale, which withdraws its verdict at once.
3. The REFRESH task picks up the stale pulls. ``stackqual.qualifications`` describes the steps from
   there to a verdict.

From the database to GitHub:

4. ``reporting`` decides what each pull's checks and comment should say, and puts that in the
   ``report_queue``. ``outbox`` sends the queue, through ``reports``, until GitHub has all of it.

Comments can also contain findings (``finding_import``) and ``/stackqual`` commands
(``command_syntax``, ``comment_commands``). ``client`` is the REST client, built on ``transport``,
and ``payloads`` has the models of what GitHub sends.
"""
