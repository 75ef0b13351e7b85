"""The passes, in order. None may find anything to do in the rewriter's own output."""

from hotswap.clauses import drop_clauses
from hotswap.shrink import remove_nops

PASSES = [drop_clauses, remove_nops]
