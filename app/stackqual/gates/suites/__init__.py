"""The parts of the ``tests`` gate: keeping a run, counting its tests and wording the result."""
