"""Checks that a rewritten ELF file is still valid. Start at ``comparison.elf_problems``."""
