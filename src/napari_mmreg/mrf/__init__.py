"""Markov random fields on plain arrays."""
