"""The passes, in order. None may find anything to do in the rewriter's own output."""

from hotswap.clauses import drop_clauses
from hotswap.schedule.waits import overlap_loads

PASSES = [drop_clauses, overlap_loads]
