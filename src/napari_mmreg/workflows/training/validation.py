"""Judging a trained model on pairs that were held out: beside MIND and auto, and at which smoothness it is best."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from napari_mmreg.geometry import BSplineTransform, Grid, Image, LinearTransform, Transform, resample
from napari_mmreg.learning.statistics import equal_error_rate
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.registration import register
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.comparison import Comparison
from napari_mmreg.similarity.interface import Measure, Side
from napari_mmreg.similarity.models.colour import in_colour
from napari_mmreg.similarity.models.learned import SOFT, ImitatedIntensity, LearnedChannels
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.similarity.models.verdict import AUTO_MISS, MIND_ERROR, MODEL_ERROR, MODEL_MISS
from napari_mmreg.workflows.training.samples import Sampler
from napari_mmreg.workflows.training.training_set import TrainingSet

_SAMPLES = 20_000
LADDER = (SOFT, 0.7, 2.0, 6.0)
"""The smoothnesses that a model may get."""
_BETTER = 0.9  # a ratio of errors


def _in_world(grid: Grid, voxels: np.ndarray) -> np.ndarray:
    return grid.to_world(voxels[:, 3 - grid.ndim :])


def error_rates(model: Similarity, data: TrainingSet, sampler: Sampler) -> dict[str, float]:
    """How often the model, and MIND, confuse a match with a mismatch, on the same held-out points."""
    rates: dict[str, list[float]] = {MODEL_ERROR: [], MIND_ERROR: []}
    for example, pair, grid in zip(data.validation, data.held_out, data.held_out_grids, strict=True):
        points, others = (_in_world(grid, voxels) for voxels in sampler.voxel_pairs(pair, _SAMPLES, data.rng))
        for title, similarity in ((MODEL_ERROR, model), (MIND_ERROR, named("mind"))):
            comparison = Comparison(in_colour(example.fixed), in_colour(example.moving), similarity, example.transform)
            matched, differing = (
                comparison.costs(points, comparison.transform.map_points(p)) for p in (points, others)
            )
            known = np.isfinite(matched + differing)
            rates[title] += [100 * equal_error_rate(matched[known], differing[known])] if known.any() else []
    return {title: float(np.mean(values)) for title, values in rates.items() if values}


class _Remembering(Similarity):
    """A model that computes its learned channels once, for several registrations of one pair."""

    def __init__(self, model: Model, known: dict[tuple[int, Side], np.ndarray]) -> None:
        self._model, self._known = model, known
        for name in Similarity.__annotations__:
            setattr(self, name, getattr(model, name))

    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        def remembered(index: int, measure: Measure) -> Measure:
            if not isinstance(measure, LearnedChannels | ImitatedIntensity):
                return measure
            compute = measure.describe

            def describe(volume: Volume, side: Side) -> np.ndarray:
                if (index, side) not in self._known:
                    self._known[index, side] = compute(volume, side)
                return self._known[index, side]

            return replace(measure, describe=describe)

        return [
            (weight, remembered(k, measure)) for k, (weight, measure) in enumerate(self._model.measures(fixed, moving))
        ]


def _random_warp(grid: Grid, spacing_mm: float, rng: np.random.Generator) -> Transform:
    """A wide sway and two finer ripples, each too gentle to fold."""
    extent = float(np.ptp(grid.corners(), axis=0).max())
    warp: Transform = LinearTransform.identity(grid.ndim)
    for between, reach in ((extent / 2, extent / 9), *((n * spacing_mm, n * spacing_mm * 0.38) for n in (10, 4))):
        lattice = Grid.covering(
            np.array([grid.corners().min(0) - 3 * between, grid.corners().max(0) + 3 * between]), between
        )
        warp = warp.then(
            BSplineTransform(Image(rng.uniform(-reach, reach, (*lattice.shape, grid.ndim)), lattice.affine))
        )
    return warp


def trial(
    model: Model, data: TrainingSet, ladder: Sequence[float], tried: Callable[[float, float], None]
) -> tuple[float, dict[str, float]]:
    """Undo known warps of the held-out pairs with the model and with `auto`: the model's smoothness, and both errors.

    A softer rung of the `ladder` is kept unless the next is clearly better, because two people differ far more
    roughly than any known warp.
    """
    cases = []
    for example, pair, grid in zip(data.validation, data.held_out, data.held_out_grids, strict=True):
        whole = Grid.covering(example.fixed.grid.corners(), data.spacing_mm)
        warp = _random_warp(grid, data.spacing_mm, data.rng)
        mapping = warp.then(example.transform) if example.transform else warp
        moving = resample(in_colour(example.moving), whole, mapping, fill=np.nan)
        points = _in_world(grid, pair.draw(2000, data.rng))
        cases.append((in_colour(example.fixed), moving, dict[tuple[int, Side], np.ndarray](), points, warp))

    def error(smoothness: float | None, bending: float = model.bending) -> float:
        """Of the model or, without a smoothness, of auto."""
        misses = []
        for fixed, moving, known, points, warp in cases:
            similarity = _Remembering(model.with_info(smoothness=smoothness), known) if smoothness else named("auto")
            if smoothness:
                similarity.bending = bending
            found = register(
                fixed, moving, similarity=similarity, situation="same-person", stages=("deformable",)
            ).transform
            misses.append(np.linalg.norm(warp.map_points(found.map_points(points)) - points, axis=1).mean())
        return float(np.mean(misses))

    best, errors = ladder[0], dict[float, float]()
    for rung in ladder:
        errors[rung] = error(rung)
        tried(len(errors) / len(ladder), errors[rung])
        if rung != best and errors[rung] > _BETTER * errors[best]:
            break
        best = rung
    own, auto = errors[best], error(None)
    if own > auto:  # the finest ripple counts against a model's longer bending length, however good its measure is
        own = min(own, error(best, Similarity.bending))
    return best, {MODEL_MISS: own, AUTO_MISS: auto}
