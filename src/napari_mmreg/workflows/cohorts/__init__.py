"""Many pairs: batches and sweeps."""
