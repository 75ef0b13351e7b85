"""The parts of the ``benchmark`` gate: reading values, comparing them and wording the result."""
