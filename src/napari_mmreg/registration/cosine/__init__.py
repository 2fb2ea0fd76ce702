"""The deformable stage on cosine grids."""
