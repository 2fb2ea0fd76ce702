"""Figures that score a transform, whichever tool made it."""

from napari_mmreg.evaluation.deformation import Deformation, jacobian_determinants, measure_deformation
from napari_mmreg.evaluation.figures import TITLES, Figures, evaluate
from napari_mmreg.evaluation.landmarks import contradicting, landmark_errors
from napari_mmreg.evaluation.pose import Pose
from napari_mmreg.evaluation.structures import COLUMNS, Structure, structures

__all__ = [
    "COLUMNS",
    "TITLES",
    "Deformation",
    "Figures",
    "Pose",
    "Structure",
    "contradicting",
    "evaluate",
    "jacobian_determinants",
    "landmark_errors",
    "measure_deformation",
    "structures",
]
