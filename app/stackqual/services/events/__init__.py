"""What GitHub says, by webhook or polling, recorded as facts; and commands in comments."""
