"""The rigid and affine stages."""
