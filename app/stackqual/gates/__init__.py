"""Gate kinds. Each keeps its settings, plan, execution and judgement in one module."""
