"""Workers and their leases, the sweep, and whether a deployment's parts fit and work."""
