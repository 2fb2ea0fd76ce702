"""Training similarities and segmenters."""
