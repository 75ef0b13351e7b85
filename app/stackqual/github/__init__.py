"""What GitHub sends, read into the domain's words."""
