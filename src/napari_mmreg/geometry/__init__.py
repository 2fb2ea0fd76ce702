"""Images and transforms in world space: LPS millimetres, with transforms mapping fixed points to moving points."""

from napari_mmreg.geometry.bspline import BSplineTransform
from napari_mmreg.geometry.field import FieldTransform
from napari_mmreg.geometry.grid import Grid, Image, Plane, Space
from napari_mmreg.geometry.resample import resample, sample
from napari_mmreg.geometry.transform import CompositeTransform, LinearTransform, Transform

__all__ = [
    "BSplineTransform",
    "CompositeTransform",
    "FieldTransform",
    "Grid",
    "Image",
    "LinearTransform",
    "Plane",
    "Space",
    "Transform",
    "resample",
    "sample",
]
