"""Learning without aligned pairs: register, learn from the confident matches, and repeat (Michel 2013, section 7.2)."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import numpy as np
from scipy import ndimage

from napari_mmreg import registration
from napari_mmreg.geometry import Grid, Image, Transform, resample
from napari_mmreg.parallel import Progress, job
from napari_mmreg.registration import Result
from napari_mmreg.registration.result import RegistrationProgress
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.comparison import Comparison
from napari_mmreg.similarity.model import Model
from napari_mmreg.tune import P
from napari_mmreg.workflows.lesson import Lesson
from napari_mmreg.workflows.pair_settings import EmbeddingSettings
from napari_mmreg.workflows.train_embedding import learn_embedding
from napari_mmreg.workflows.training_set import Example, TooFewSamples, as_example

ADAPTIVE = "adaptive"
Report = Callable[[Progress], None]

_ROUNDS = 2
_STEPS = 800  # of each round's training on one pair
_TRUSTED = 0.75  # the share of the overlap that is learned from


@dataclass(frozen=True)
class AdaptiveResult(Result):
    model: Model | None = None
    """What was learned from the pair. It can be saved, and used on other pairs of these modalities."""


def _within(progress: Report | None, start: float, stop: float) -> Report:
    """A callback that squeezes a step's reports into its part of the whole job."""
    return lambda report: (
        progress(replace(report, fraction=start + (stop - start) * report.fraction)) if progress else None
    )


def confident(
    fixed: Image, moving: Image, transform: Transform, masks: Sequence[Image | None] = (None, None)
) -> Example:
    """The pair as an example, trusted where the untrained similarity agrees best with the alignment, within the masks.

    Agreement is averaged over a wide neighbourhood, or the examples would show only what that similarity already sees.
    """
    comparison = Comparison(fixed, moving, named("auto"), transform)
    grid: Grid = comparison.fixed.grid[(slice(None, None, 2),) * fixed.ndim]
    points = grid.points()
    costs = comparison.costs(points, transform.map_points(points))
    known = np.isfinite(costs)
    for mask, mapping in zip(masks, (None, transform), strict=True):
        if mask is not None:
            known &= resample(mask.with_array(mask.grey().array > 0), grid, mapping, labels=True).array
    if known.any():
        smooth = ndimage.gaussian_filter(np.where(known, costs, np.median(costs[known])), 2)
        known &= smooth <= np.quantile(smooth[known], P("trusted", _TRUSTED))
    return Example(fixed, moving, transform, Image(known.astype(np.float32), grid.affine))


def _learn(examples: Sequence[Example], settings: EmbeddingSettings, progress: Report, *, validate: bool) -> Model:
    return learn_embedding(
        Lesson.of(examples, settings, progress), settings, validate=validate, blend=P("ablend", {"auto": 0.5})
    )


def train_unaligned(examples: Sequence[Any], settings: EmbeddingSettings, progress: Report) -> Model:
    """An embedding from pairs that are not aligned. Each round registers them all, and learns from the results."""
    similarity: Similarity = named("auto")
    for index, (start, middle, stop) in enumerate(((0, 0.15, 0.35), (0.35, 0.5, 1))):
        aligned = []
        for number, pair in enumerate(examples):
            progress(Progress(f"registering pair {number + 1}", start + (middle - start) * number / len(examples)))
            fixed, moving = as_example(pair)[:2]
            transform = registration.register(fixed, moving, similarity=similarity, seed=settings.seed).transform
            aligned.append(confident(fixed, moving, transform))
        brief = settings.model_copy(update={"steps": min(settings.steps or 2 * _STEPS, 2 * _STEPS)})
        model = _learn(aligned, settings if index else brief, _within(progress, middle, stop), validate=bool(index))
        similarity = model.with_sides(swapped=False)
    return model.with_info(validated_on=f"{model.info.validated_on}, as the model itself aligned it")


@wraps(registration.register)
def register(fixed: Image, moving: Image, *, similarity: str | Similarity = "auto", **options: Any) -> Result:
    if not isinstance(similarity, str) or similarity.lower() != ADAPTIVE:
        return registration.register(fixed, moving, similarity=similarity, **options)
    started, progress, model = time.perf_counter(), options.pop("progress", None), None
    rounds = P("arounds", _ROUNDS)
    marks = np.linspace(0, 1, 2 * rounds + 2).tolist()
    with job(options.get("cancel")):
        result = registration.register(fixed, moving, progress=_within(progress, *marks[:2]), **options)
        settings = EmbeddingSettings(steps=P("asteps", _STEPS), seed=result.settings.seed)
        for index in range(1, 2 * rounds, 2):
            report, transform = _within(progress, *marks[index : index + 2]), result.transform
            example = confident(fixed, moving, transform, [options.get(f"{side}_mask") for side in ("fixed", "moving")])
            try:
                model = _learn(
                    [example],
                    settings,
                    lambda p, r=report, t=transform: r(RegistrationProgress("learning", p.fraction, None, t)),
                    validate=False,
                )  # type: ignore[misc]
            except TooFewSamples:
                result = replace(result, warnings=(*result.warnings, "The scans overlap too little to learn from."))
                break
            model = replace(model.with_info(smoothness=P("asmooth", 1.0)), name=ADAPTIVE)
            later = _within(progress, *marks[index + 1 : index + 3])
            result = registration.register(
                fixed, moving, similarity=model.with_sides(swapped=False), progress=later, **options
            )
            P("alog", []).append(result.transform)
    settings_used = result.settings.model_copy(update={"similarity": ADAPTIVE})
    return AdaptiveResult(
        **vars(result) | {"settings": settings_used, "seconds": time.perf_counter() - started}, model=model
    )
