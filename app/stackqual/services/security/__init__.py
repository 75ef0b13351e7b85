"""Who a caller is, what they may read and do, and whose code may run."""
