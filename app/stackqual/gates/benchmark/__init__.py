"""The ``benchmark`` kind: both sides alternate on one idle machine, and their ratio is judged."""
