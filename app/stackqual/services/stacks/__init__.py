"""What a pull rests on: resolving, correcting and restacking it, and serving its commits."""
