"""What matching points do: give a start, or correct a run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from skimage.transform import EuclideanTransform

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import LinearTransform
from napari_mmreg.registration import correct
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.study import PointPair
from napari_mmreg.viewer.state.workspace import Workspace

_MET_WITHIN = 0.25  # voxels


def fitted_pose(fixed: np.ndarray, moving: np.ndarray) -> LinearTransform:
    """The turn and shift that bring the points closest or, if they are too few to fix a turn, the shift."""
    if pose := EuclideanTransform.from_estimate(fixed, moving) if len(fixed) >= fixed.shape[1] else None:
        return LinearTransform(pose.params)
    return LinearTransform.affine(np.eye(fixed.shape[1]), (moving - fixed).mean(0))


def corrected(run: Alignment, before: Sequence[PointPair], after: Sequence[PointPair]) -> Alignment:
    """The run with the pairs in `after` pulled together, given that those in `before` already are.

    A pair that was moved or removed must stop pulling, so then the work starts again from the uncorrected transform.
    """
    uncorrected = run.uncorrected or run.transform
    only_added = set(before) <= set(after)
    transform, fixed, moving = run.transform if only_added else uncorrected, run.fixed.image, run.moving.image
    options: dict[str, Any] = {"similarity": run.similarity, "smoothness": run.result.settings.smoothness}
    met = [pair for pair in before if only_added]
    for pair in after:
        if pair in met:
            continue
        met.append(pair)
        if np.linalg.norm(transform.map_points(pair.fixed) - pair.moving) > _MET_WITHIN * fixed.grid.spacing_mm.min():
            landmarks = np.array([x.fixed for x in met]), np.array([x.moving for x in met])
            transform = correct(fixed, moving, transform, landmarks, **options)
    if transform is run.transform:
        return run
    changed = None if transform is uncorrected else uncorrected
    return replace(run, transform=transform, uncorrected=changed, verdict=None, folder=None)


class History:
    """Changes of the points, each with the correction that it made, so that they can be undone."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._steps: list[tuple[tuple[PointPair, ...], tuple[PointPair, ...], Alignment | None]] = []

    def record(self, pairs: tuple[PointPair, ...], run: Alignment | None = None) -> None:
        workspace = self._workspace
        earlier = next((other for other in workspace.runs if run and other.number == run.number), None)
        if pairs != workspace.points:
            self._steps.append((workspace.points, pairs, earlier))
        workspace.points = pairs
        if run and earlier:
            workspace.update_run(replace(run, note=earlier.note))

    def undo(self) -> None:
        workspace = self._workspace
        if not self._steps or self._steps[-1][1] != workspace.points:
            raise InputError("There is nothing to undo for these images.")
        workspace.points, _, earlier = self._steps.pop()
        for run in workspace.runs:
            if earlier and run.number == earlier.number:
                workspace.update_run(replace(earlier, note=run.note))
