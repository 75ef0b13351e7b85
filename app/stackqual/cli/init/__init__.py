"""``stackqual init``, which recognises a project's tools and writes its first policy."""
