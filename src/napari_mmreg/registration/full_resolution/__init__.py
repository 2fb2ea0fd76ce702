"""Finishing on the scans' own voxels, where the working grid is coarser than they are."""
