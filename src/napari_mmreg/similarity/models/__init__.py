"""The learned similarities, and their file."""
