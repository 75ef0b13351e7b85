"""Workers: they claim jobs and run a repository's commands."""
