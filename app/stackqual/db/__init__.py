"""The database, its tables and shared queries, and the blob store.

``tables`` has the schema, and ``database`` has the transactions and the write lock. ``pulls``,
``qualifications``, ``reviews``, ``repositories`` and ``intake`` have the queries that several
packages share. ``blobs`` stores logs and outputs, and ``saved_folders`` stores build caches.
"""
