"""What Review measures of a run, beyond its case's own figures. All of it is for a worker."""

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation.figures import thinning
from napari_mmreg.evaluation.overlap import numbered_like
from napari_mmreg.geometry import Image
from napari_mmreg.io import Labels
from napari_mmreg.registration import uncertainty
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.workflows.runs.cases import Case


def error_bound(run: Alignment) -> Image:
    return uncertainty(run.fixed.image, run.moving.image, run.transform, similarity=run.similarity)


def place_of(label: int, case: Case, run: Alignment) -> np.ndarray:
    """The fixed point that is nearest to the middle of a `Structure`, among those within it."""
    fixed, moving = case.fixed_labels, case.moving_labels
    if fixed is not None and moving is not None:
        moving = numbered_like(fixed, moving)
    for labels in filter(None, (fixed, moving)):
        for found, box, mask in Labels.of(labels).regions().pieces():
            if found == label:
                key = thinning(labels.grid[box], 200_000) if mask.sum() > 200_000 else (slice(None),)
                points = labels.grid[box][key].to_world(np.argwhere(mask[key]))
                point = points[np.linalg.norm(points - points.mean(0), axis=1).argmin()]
                return point if labels is fixed else run.transform.inverse().map_points(point)
    raise InputError("That structure is no longer in the labels; click Measure.")
