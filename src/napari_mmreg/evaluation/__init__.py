"""Figures that say how good a transform is."""
