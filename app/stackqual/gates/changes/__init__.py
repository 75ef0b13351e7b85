"""Finds out what a pull changed in the outputs of a corpus, and what that costs.

``comparison`` is the part of a gate's assessment that tells changes from noise and asks a worker to
compare the outputs. On the worker, ``analysis`` reads each output as a ``Program``, and passes its
functions to ``patterns`` and ``metrics``.
"""
