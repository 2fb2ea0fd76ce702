"""Figures that score a transform, whichever tool made it."""

from napari_mmreg.evaluation.deformation import Deformation, jacobian_determinants, measure_deformation
from napari_mmreg.evaluation.figures import TITLES, Figures, evaluate, landmark_errors

__all__ = [
    "TITLES",
    "Deformation",
    "Figures",
    "evaluate",
    "jacobian_determinants",
    "landmark_errors",
    "measure_deformation",
]
