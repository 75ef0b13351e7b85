"""Reads an output as a ``Program``.

``text`` chooses between ``assembly``, ``listing``, ``llvm_ir`` and plain text. ``objects`` has a
binary disassembled, and joins its ``listing`` with the sections that ``elf`` reads.
"""
