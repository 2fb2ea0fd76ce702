"""Making scans ready to compare: cleaning, working volumes, pyramids and lookups."""
