"""Whether a run in which tests failed went on to its end, or stopped and left tests unrun."""
