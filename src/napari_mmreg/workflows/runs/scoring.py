"""Scoring any tool's transform by whichever files the user has."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation import Figures, evaluate
from napari_mmreg.geometry import FieldTransform, Grid, LinearTransform, Transform
from napari_mmreg.io import read_image, read_labels, read_points
from napari_mmreg.io.source import Notify
from napari_mmreg.workflows.runs.cases import CaseFiles, points_on


def score_files(transform: Transform, files: CaseFiles, mask: Path | None, notify: Notify) -> tuple[Figures, Figures]:
    """The figures before and after. Without a fixed image, the Jacobian is measured on the next best grid."""
    given: dict[str, Any] = {"mask": mask and read_image(mask, notify=notify)}
    images, paths = {}, files.paths()
    for side in ("fixed", "moving"):
        if side in paths:
            images[side] = files.source(side).read(notify)
        if path := paths.get(f"{side}_labels"):
            given[f"{side}_labels"] = read_labels(path, notify)
        if path := paths.get(f"{side}_points"):
            under = images.get(side) or given.get(f"{side}_labels")
            given[f"{side}_points"] = (
                points_on(under, path) if under else read_points(path, ndim=transform.ndim).positions
            )
    if "moving" in images:
        if "fixed" not in images:
            raise InputError(f"{files.moving} has no fixed image to be compared with; give that too")
        given["images"] = images["fixed"], images["moving"]
    first = transform.parts[0]
    field = first.vectors_mm if isinstance(first, FieldTransform) else None
    if placed := images.get("fixed") or given.get("fixed_labels") or given["mask"] or field:
        grid = placed.grid
    elif (points := given.get("fixed_points")) is not None:
        grid = Grid.covering(np.vstack([points - 1, points + 1]), (np.ptp(points, axis=0).max() + 2) / 64)
    else:
        raise InputError("there is nothing to score the transform on; give the fixed image, labels or points")
    return evaluate(LinearTransform.identity(transform.ndim), grid, **given), evaluate(transform, grid, **given)
