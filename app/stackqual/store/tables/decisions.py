"""Approvals, waivers, and leave to be judged by an own policy."""
