"""What labs have reported."""
