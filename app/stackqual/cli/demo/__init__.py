"""``stackqual demo``, and the sample repository whose pulls show each verdict."""
