"""A fleet that qualifies pulls while its parts die, compared with a run in which none does."""
