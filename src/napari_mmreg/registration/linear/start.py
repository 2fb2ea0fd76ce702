"""Bringing the scans close enough for local optimisers."""

import numpy as np
from skimage.transform import EuclideanTransform, SimilarityTransform

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import LinearTransform
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.linear.pose import find_pose
from napari_mmreg.registration.objective import overlap_share

_NO_OVERLAP = 0.01


def fitted_pose(fixed: np.ndarray, moving: np.ndarray, *, zoom: bool = False) -> LinearTransform:
    """The turn, shift and any `zoom` that bring the points closest or, if they are too few to fix a turn, the shift."""
    kind = SimilarityTransform if zoom else EuclideanTransform
    if len(fixed) >= fixed.shape[1] and (pose := kind.from_estimate(fixed, moving)):
        return LinearTransform(pose.params)
    return LinearTransform.affine(np.eye(fixed.shape[1]), (moving - fixed).mean(0))


def start(run: Context, *, rigid: bool) -> bool:
    """By the landmarks if they fix a pose, or else by the global search. Returns whether either has set the pose."""
    pair, posed = run.pair, False
    if run.progress and overlap_share(pair, run.top) > _NO_OVERLAP:
        run.report(0, lambda: None, "start")
    if run.landmarks and run.stage != "deformable":
        fixed, targets = run.landmarks[0], pair.transform().inverse().map_points(run.landmarks[1])
        spreads = np.linalg.svd(fixed - fixed.mean(0), compute_uv=False)
        posed = bool(np.sum(spreads > 5 * pair.voxel_mm) >= pair.ndim - 1)
        points = (fixed, targets) if posed else (fixed.mean(0)[None], targets.mean(0)[None])
        pair.linear = fitted_pose(*points, zoom=not (rigid or pair.calibrated)).then(pair.linear)
    if run.stage == "rigid" and run.settings.global_search and not posed:
        find_pose(run, rigid=rigid)
        posed = True
    overlap = overlap_share(pair, run.top)
    if overlap < _NO_OVERLAP and run.stage != "deformable":
        pair.linear = pair.centred()
        overlap = overlap_share(pair, run.top)
    if overlap < _NO_OVERLAP:
        names = f"{pair.fixed.volume.name} and {pair.moving.volume.name}"
        raise InputError(f"{names} do not overlap; add the rigid stage, or give an initial transform")
    return posed
