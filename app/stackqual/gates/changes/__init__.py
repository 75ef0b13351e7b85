"""Finds out what a pull changed in the outputs of a corpus, and what that costs.

1. In a gate's assessment, ``comparison`` has ``noise`` run some changed items again, and then asks
   for the ``job`` that compares the steady outputs.
2. On a worker, ``analysis`` carries out that job. The ``readers`` turn each output into one of the
   ``programs``, and ``patterns`` groups their changed functions. ``metrics`` adds up each
   function's figures, and ``limits`` judges them.
3. For one item's page, ``line_diffs`` and ``words`` compare its two outputs line by line.
"""
