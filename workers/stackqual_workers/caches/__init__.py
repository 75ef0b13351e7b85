"""What builds keep for later builds: compiler caches, downloads and incremental trees."""
