"""``check``, ``repro`` and ``bisect``, which run in the user's own process."""
