"""Jobs, their leases, and which worker runs which job next.

- ``jobs`` stores the jobs that qualifications need, and decides their order.
- ``placement`` decides which workers may take a job.
- ``leases`` is what a worker calls to claim a job, record its results and finish it.
- ``workers`` has the heartbeats, and handles the jobs that no worker can take.
- ``estimates`` predicts how long jobs will take, and explains why a job is waiting.
"""
