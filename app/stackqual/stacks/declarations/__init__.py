"""Finds the prerequisites that a pull's description and comments declare.

``reader`` is the entry point. It passes each block of Markdown to ``lists`` and ``prose``, which
share the patterns in ``mentions``. The patterns match text in which ``core.markup`` has replaced
each reference to a pull with a single character, called a symbol.
"""
