"""The words and rules of the product. Nothing here does I/O."""
