"""The command line. ``main`` lists every command."""
