"""Tells the errors that a pull adds from those that its files already had."""
