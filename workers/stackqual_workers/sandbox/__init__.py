"""The sandbox that a repository's commands run in, and what they can see of the machine."""
