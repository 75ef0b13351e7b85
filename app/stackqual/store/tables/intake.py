"""What is heard from GitHub besides pulls, and how far it has been read."""
