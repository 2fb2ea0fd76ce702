"""Images, labels, points, transforms and tables in files."""

from napari_mmreg.io.earlier import earlier_rules
from napari_mmreg.io.images import IMAGE_SUFFIXES, list_images, read_image, write_image
from napari_mmreg.io.labels import Labels, read_label_layers, read_labels, read_mask, write_labels
from napari_mmreg.io.points import POINT_SUFFIXES, Points, read_points, write_points
from napari_mmreg.io.source import Source
from napari_mmreg.io.tables import Row, read_table, write_table
from napari_mmreg.io.transforms import TRANSFORM_SUFFIXES, read_transform, write_transform

__all__ = [
    "IMAGE_SUFFIXES",
    "POINT_SUFFIXES",
    "TRANSFORM_SUFFIXES",
    "Labels",
    "Points",
    "Row",
    "Source",
    "earlier_rules",
    "list_images",
    "read_image",
    "read_label_layers",
    "read_labels",
    "read_mask",
    "read_points",
    "read_table",
    "read_transform",
    "write_image",
    "write_labels",
    "write_points",
    "write_table",
    "write_transform",
]
