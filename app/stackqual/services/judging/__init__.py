"""A qualification's life: freezing its inputs, opening and advancing it, and reading it."""
