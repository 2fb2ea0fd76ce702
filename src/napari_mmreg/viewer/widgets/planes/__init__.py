"""The two planes beneath napari's canvas, and the crosshair in all three."""
