"""Groups the changed functions of a corpus by what happened to them.

``part_edits`` lists the ``edits`` of each changed part, and leaves code to ``code_edits``, which
knows each language through ``instructions``. ``grouping`` joins the edits into patterns and ranks
the rare ones, with the help of ``suspects``. ``excerpts`` cuts out each pattern's example.
"""
