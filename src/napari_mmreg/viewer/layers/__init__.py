"""Images and results as napari layers."""
