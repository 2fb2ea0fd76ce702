"""Training the methods with networks, which learn from the held-out pairs too once they are validated."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from napari_mmreg.features.descriptors import DESCRIPTORS
from napari_mmreg.features.patches import blurred
from napari_mmreg.learning.distance import fit_distance
from napari_mmreg.learning.embedding import fit_embedding
from napari_mmreg.similarity.interface import Side
from napari_mmreg.similarity.models.learned import DistanceModel, EmbeddingModel, ProjectionModel, layer_arrays
from napari_mmreg.similarity.models.model import SIDES, Model
from napari_mmreg.similarity.models.verdict import MODEL_ERROR
from napari_mmreg.workflows.training.batches import Batches, Clouds, GapBatches
from napari_mmreg.workflows.training.job import ERROR_RATE, TrainingJob, error_rate
from napari_mmreg.workflows.training.pair_settings import DistanceSettings, EmbeddingSettings, NetworkSettings
from napari_mmreg.workflows.training.samples import Sampled

_REPORTS = 25
_HELD_OUT_REPORTS = 17
_TURNED_REPORTS = 12  # the rest see the pairs as they lie, since a scanner may well favour one direction
_STEPS = 300, 2500  # the fewest and the most by default
_VOXELS_PER_STEP = 600


def _teacher(pairs: Sequence[Sampled]) -> Side:
    """The side whose descriptors the other imitates: the fixed one, unless the moving one is clearly sharper.

    Descriptors are of brightness, so a side that alone has colour has more to offer as the student.
    """
    if len(pairs[0].fixed) != len(pairs[0].moving):
        return "fixed" if len(pairs[0].fixed) < len(pairs[0].moving) else "moving"

    def detail(pair: Sampled, side: Side) -> float:
        fine = pair.normalised[side]
        middle = blurred(fine, 1)
        fine, middle, coarse = (v.ravel()[pair.centres] for v in (fine, middle, blurred(blurred(middle, 2), 4)))
        return np.abs(fine - middle).mean() / (np.abs(middle - coarse).mean() + 1e-9)

    fixed, moving = (np.mean([detail(pair, side) for pair in pairs]) for side in SIDES)
    return "moving" if moving > 1.1 * fixed else "fixed"


def _schedule(job: TrainingJob, settings: NetworkSettings) -> dict[str, int]:
    voxels = sum(len(pair.centres) for pair in job.data.everything)
    steps = settings.steps or int(np.clip(voxels / _VOXELS_PER_STEP, *_STEPS))
    return {"steps": steps, "reports": _REPORTS, "seed": settings.seed}


def _last(
    job: TrainingJob, batches: Clouds, models: Iterable[ProjectionModel], smoothness: float | None, validate: bool
) -> Model:
    """Follow a training through its reports. The scores are of the last model that has not seen the held-out pairs.

    Without `validate`, the only score is the last point of the curve, and no smoothness is chosen.
    """
    batches.pairs, validation = job.data.pairs, job.validation()
    for done, model in enumerate(models, 1):
        if done == _TURNED_REPORTS:
            batches.symmetries = []
        if done > _HELD_OUT_REPORTS:
            job.report("learning from every pair", done / _REPORTS)
        elif validate or done == _HELD_OUT_REPORTS:
            job.report(ERROR_RATE, done / _REPORTS, error := error_rate(model.describe, validation))
        if done == _HELD_OUT_REPORTS:
            paused = replace(job, progress=lambda p: job.report(p.stage, _HELD_OUT_REPORTS / _REPORTS, p.cost))
            found = paused.validated(model, smoothness) if validate else {"scores": {MODEL_ERROR: error}}
            batches.pairs = job.data.everything
    return model.with_info(**found)


def learn_embedding(
    job: TrainingJob, settings: EmbeddingSettings, *, validate: bool = True, blend: Mapping[str, float] | None = None
) -> Model:
    teacher = _teacher(job.data.everything)
    info, arrays = job.data.model_parts("embedding", blend=blend or {})
    batches = Batches(job.sampler, job.data.everything, teacher)
    models = (
        EmbeddingModel(info, arrays | layer_arrays(*layers[:: 1 if teacher == "fixed" else -1]))
        for layers in fit_embedding(batches, DESCRIPTORS, **_schedule(job, settings))
    )
    return _last(job, batches, models, settings.smoothness, validate)


def learn_distance(job: TrainingJob, settings: DistanceSettings) -> Model:
    info, arrays = job.data.model_parts("distance")
    batches = GapBatches(job.sampler, job.data.everything, settings.target)
    models = (
        DistanceModel(info, arrays | layer_arrays(*layers))
        for layers in fit_distance(batches, **_schedule(job, settings))
    )
    return _last(job, batches, models, settings.smoothness, validate=True)
