"""Finds out what a pull changed in the outputs of a corpus, and what that costs.

1. In a gate's assessment, ``comparison`` has ``noise`` run some changed items again, and then asks
   for the ``job`` that compares the steady outputs.
2. On a worker, ``analysis`` carries out that job. ``text_reader`` and ``object_reader`` turn each
   output into one of the ``programs``, with the help of the other readers.
3. ``part_edits`` and ``code_edits`` list the ``edits`` of each changed function, and ``patterns``
   groups them. ``metrics`` adds up each function's figures, and ``limits`` judges them.
4. For one item's page, ``line_diffs`` and ``words`` compare its two outputs line by line.
"""
