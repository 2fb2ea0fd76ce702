"""The rigid and affine stages: local fits from coarse to fine."""

from functools import partial
from typing import Literal

import numpy as np

from napari_mmreg.preparation.pyramid import lifted
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.linear.fit import LinearFit
from napari_mmreg.registration.objective import FEW_POINTS, SOME_POINTS
from napari_mmreg.similarity.pair import Pair

Aim = Literal["trial", "approach", "finish"]
_AFFINE_STIFFNESS = 3.0  # per voxel, against a change of shape


def fit_at(run: Context, pair: Pair, level: int, count: int, *, rigid: bool, aim: Aim = "approach") -> None:
    """Move `pair.linear` to the nearest optimum. `pair` is the run's own, or another view of its scans."""
    trial, last = aim == "trial", aim == "finish"
    strained = lifted(np.linalg.inv(pair.grid.affine) @ pair.linear.matrix @ pair.grid.affine)[:3, :3]
    if pair.ndim == 2:  # a magnification is no strain
        strained[1:, 1:] /= abs(np.linalg.det(strained)) ** 0.5
    stiffness = 0.0 if rigid else _AFFINE_STIFFNESS * (0.01 if last or pair.ndim == 2 else 1)
    objectives = run.objectives(level, count, pair=pair, polish=last)
    fit = LinearFit(objectives, pair.ndim, 2**level, rigid=rigid, strained=strained, stiffness=stiffness)
    for _ in fit.rounds(3 if trial or last else 5, 6, 0.05 if trial else 0.02):
        if not trial:
            run.report(1 - (level + 1) / (run.top + 2), partial(pair.in_world, fit.matrix))
    pair.linear = pair.in_world(fit.matrix).then(pair.linear)


def fit_coarsely(run: Context, *, rigid: bool) -> None:
    for level in range(run.top, max(run.top - 2, -1), -1):
        fit_at(run, run.pair, level, FEW_POINTS, rigid=rigid)


def fit_detail(run: Context, *, rigid: bool, points: int) -> None:
    """With what the similarity learns from the alignment so far, which it then forgets."""
    measures = run.pair.measures
    run.hand_over(np.copy)
    fit_at(run, run.pair, 0, points, rigid=rigid, aim="finish")
    run.pair.measures = measures


def fit_closely(run: Context, *, rigid: bool) -> None:
    """Down to the finest level, on few points. A histogram alone lets a limb's PET slide along it."""
    for level in range(run.top - (run.posed and run.top > 1), 0, -1):
        fit_at(run, run.pair, level, FEW_POINTS, rigid=rigid)
    fit_detail(run, rigid=rigid, points=SOME_POINTS)
