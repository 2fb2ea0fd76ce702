"""What it means for two images to match."""
