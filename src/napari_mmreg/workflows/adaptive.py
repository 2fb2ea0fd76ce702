"""Learning without aligned pairs, from the confident matches of a first registration (Michel 2013, section 7.2)."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from napari_mmreg import registration
from napari_mmreg.geometry import Grid, Image, Transform, resample
from napari_mmreg.parallel import Progress, job, within
from napari_mmreg.registration import Result
from napari_mmreg.registration.result import RegistrationProgress
from napari_mmreg.similarity import Similarity, named
from napari_mmreg.similarity.comparison import Comparison
from napari_mmreg.similarity.models.learned import SOFT
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.similarity.models.verdict import MODEL_ERROR, VAGUE
from napari_mmreg.workflows.training.job import TrainingJob
from napari_mmreg.workflows.training.networks import learn_embedding
from napari_mmreg.workflows.training.pair_settings import EmbeddingSettings
from napari_mmreg.workflows.training.samples import TooFewSamples
from napari_mmreg.workflows.training.training_set import Example, Registered, as_example

ADAPTIVE = "adaptive"

_STEPS = 300  # of training on one pair
_TRUSTED = 0.9  # the share of the overlap that is learned from
_BLEND = {"auto": 0.5}


@dataclass(frozen=True)
class AdaptiveResult(Result):
    model: Model | None = None
    """What was learned from the pair. It can be saved, and used on other pairs of these modalities."""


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
            known &= resample(mask.as_mask(), grid, mapping, labels=True).array
    if known.any():
        smooth = ndimage.gaussian_filter(np.where(known, costs, np.median(costs[known])), 2)
        known &= smooth <= np.quantile(smooth[known], _TRUSTED)
    return Example(fixed, moving, transform, Image(known.astype(np.float32), grid.affine))


def _interim(
    examples: Sequence[Example | Registered], settings: EmbeddingSettings, progress: Callable[[Progress], None]
) -> Model | None:
    """A model to register its own examples with, unless it is so vague that it would only amplify their errors."""
    model = learn_embedding(TrainingJob.of(examples, settings, progress), settings, validate=False, blend=_BLEND)
    return model.with_info(smoothness=SOFT) if model.info.scores[MODEL_ERROR] < VAGUE else None


def train_unaligned(
    examples: Sequence[Any], settings: EmbeddingSettings, progress: Callable[[Progress], None]
) -> Model:
    """An embedding from pairs that are not aligned. `auto` registers them, and then a model learned from that."""

    def aligned(similarity: str | Similarity, report: Callable[[Progress], None]) -> list[Registered]:
        found = []
        for index, pair in enumerate(examples):
            fixed, moving, *_ = as_example(pair)
            report(Progress(f"registering pair {index + 1}", index / len(examples)))
            result = registration.register(fixed, moving, similarity=similarity, seed=settings.seed)
            found.append(Registered(pair, *confident(fixed, moving, result.transform)[2:]))
        return found

    pairs = aligned("auto", within(progress, 0, 0.15))
    brief = settings.model_copy(update={"steps": min(settings.steps or 3 * _STEPS, 3 * _STEPS)})
    if interim := _interim(pairs, brief, within(progress, 0.15, 0.3)):
        pairs = aligned(interim.with_sides(swapped=False), within(progress, 0.3, 0.45))
        # Known warps would favour stiffness, because the alignment that they start from is itself approximate.
        settings = settings.model_copy(update={"smoothness": settings.smoothness or SOFT})
    model = learn_embedding(TrainingJob.of(pairs, settings, within(progress, 0.45, 1)), settings, blend=_BLEND)
    return model.with_info(validated_on=f"{model.info.validated_on}, as registration aligned it")


def _as_registration(progress: Callable[[Progress], None], transform: Transform, report: Progress) -> None:
    progress(RegistrationProgress("learning", report.fraction, None, transform))


def register_adaptively(fixed: Image, moving: Image, **options: Any) -> AdaptiveResult:
    """Register by `auto`, then by what can be learned from the result. `options` are those of `register`."""
    started, progress, model = time.perf_counter(), options.pop("progress", None), None
    masks = [options.get("fixed_mask"), options.get("moving_mask")]
    with job(options.get("cancel")):
        result = registration.register(fixed, moving, progress=within(progress, 0, 0.2), **options)
        settings = EmbeddingSettings(steps=_STEPS, seed=result.settings.seed)
        learning = partial(_as_registration, within(progress, 0.2, 0.6), result.transform)
        with suppress(TooFewSamples):
            model = _interim([confident(fixed, moving, result.transform, masks)], settings, learning)
        if model:
            model = replace(model, name=ADAPTIVE)
            known = model.with_sides(swapped=False)
            result = registration.register(
                fixed, moving, similarity=known, progress=within(progress, 0.6, 1), **options
            )
    notes = () if model else ("This pair has too little to learn from, so the result is that of auto.",)
    changes: dict[str, Any] = {
        "settings": result.settings.model_copy(update={"similarity": ADAPTIVE}),
        "seconds": time.perf_counter() - started,
        "notes": notes + result.notes,
    }
    return AdaptiveResult(**{part.name: getattr(result, part.name) for part in fields(Result)} | changes, model=model)
