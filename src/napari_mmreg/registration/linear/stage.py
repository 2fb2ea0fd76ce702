"""The rigid and affine stages: local fits from coarse to fine."""

from functools import partial

import numpy as np

from napari_mmreg.preparation.pyramid import lifted
from napari_mmreg.registration.context import Context
from napari_mmreg.registration.linear.fit import LinearFit
from napari_mmreg.similarity.pair import Pair

_POINTS, _LAST_POINTS = 6000, (24_000, 80_000)
_AFFINE_STIFFNESS = 3.0  # per voxel, against a change of shape


def fit_at(run: Context, pair: Pair, level: int, count: int, *, rigid: bool, last: bool = False) -> None:
    """Move `pair.linear` to the nearest optimum. `pair` is the run's own, or another view of its scans."""
    strained = lifted(np.linalg.inv(pair.grid.affine) @ pair.linear.matrix @ pair.grid.affine)[:3, :3]
    if pair.ndim == 2:  # a magnification is no strain
        strained[1:, 1:] /= abs(np.linalg.det(strained)) ** 0.5
    stiffness = 0.0 if rigid else _AFFINE_STIFFNESS * (0.01 if last or pair.ndim == 2 else 1)
    objectives = run.objectives(level, count, pair=pair, polish=last)
    fit = LinearFit(objectives, pair.ndim, 2**level, rigid=rigid, strained=strained, stiffness=stiffness)
    for _ in fit.rounds(3 if count < _POINTS else 5, 6, 0.005 if last else 0.05 if count < _POINTS else 0.02):
        if count >= _POINTS:  # smaller fits only try a pose out
            run.report(1 - (level + 1) / (run.top + 2), partial(pair.in_world, fit.matrix))
    pair.linear = pair.in_world(fit.matrix).then(pair.linear)


def fit_coarsely(run: Context, *, rigid: bool) -> None:
    for level in range(run.top, max(run.top - 2, -1), -1):
        fit_at(run, run.pair, level, _POINTS, rigid=rigid)


def fit_finely(run: Context, *, rigid: bool) -> None:
    """The end of a run that does not deform."""
    for level in range(run.top - 2, 0, -1):
        fit_at(run, run.pair, level, _POINTS, rigid=rigid)
    for count in _LAST_POINTS:
        run.hand_over(np.copy)
        fit_at(run, run.pair, 0, count, rigid=rigid, last=True)
