"""Descriptions of each voxel's surroundings."""
