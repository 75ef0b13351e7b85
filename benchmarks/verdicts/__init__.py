"""Plants defects and harmless changes in real repositories, and counts the wrong verdicts."""
