"""The passes, in order. None may find anything to do in the rewriter's own output."""

from hotswap.clauses import drop_clauses
from hotswap.wmma.m32 import lower_m32

PASSES = [drop_clauses, lower_m32]
