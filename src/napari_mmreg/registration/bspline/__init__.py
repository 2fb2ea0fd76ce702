"""The deformable stage on B-splines."""
