"""What builds save for later builds: compiler caches, downloads and incremental trees."""
