"""The registration engine."""
