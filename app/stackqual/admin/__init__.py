"""Running the service: who may use it, what it serves, and keeping it healthy.

- ``access`` identifies callers and decides what they may read, and ``exposure`` decides where the
  service may listen.
- ``repositories`` registers repositories, and ``git_serving`` lets readers fetch from them.
- ``deployment`` checks that a process fits its fleet and that each part works, and ``doctor``
  checks the whole set-up. ``monitoring`` has the metrics, workers, queue and audit log.
- ``backup`` saves and restores everything, and ``retention`` removes what is old, after
  ``blob_uses`` has found the blobs that can go.
"""
