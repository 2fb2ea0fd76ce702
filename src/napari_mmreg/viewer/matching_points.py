"""Matching points that the user places on the two images."""

import numpy as np
from skimage.transform import EuclideanTransform

from napari_mmreg.geometry import LinearTransform


def fitted_pose(fixed: np.ndarray, moving: np.ndarray) -> LinearTransform:
    """The turn and shift that bring the points closest or, if they are too few to fix a turn, the shift."""
    if pose := EuclideanTransform.from_estimate(fixed, moving) if len(fixed) >= fixed.shape[1] else None:
        return LinearTransform(pose.params)
    return LinearTransform.affine(np.eye(fixed.shape[1]), (moving - fixed).mean(0))
