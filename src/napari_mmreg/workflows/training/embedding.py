"""Training the embedding: choosing its teacher, and learning from the held-out pairs too once it is validated."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from napari_mmreg.features.patches import blurred
from napari_mmreg.learning.embedding import fit_embedding
from napari_mmreg.similarity.interface import Side
from napari_mmreg.similarity.models.learned import EmbeddingModel, layer_arrays
from napari_mmreg.similarity.models.model import SIDES, Model
from napari_mmreg.similarity.models.verdict import MODEL_ERROR
from napari_mmreg.workflows.training.job import ERROR_RATE, TrainingJob, error_rate
from napari_mmreg.workflows.training.pair_settings import EmbeddingSettings
from napari_mmreg.workflows.training.samples import Batches, Sampled

_REPORTS = 25
_HELD_OUT_REPORTS = 17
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


def learn_embedding(
    job: TrainingJob, settings: EmbeddingSettings, *, validate: bool = True, blend: Mapping[str, float] | None = None
) -> Model:
    """The scores are those of the half-trained networks, the last that have not seen the held-out pairs.

    Without `validate`, the only score is the last point of the curve, and no smoothness is chosen.
    """
    data, teacher = job.data, _teacher(job.data.everything)
    info, arrays = data.model_parts("embedding", blend=blend or {})
    steps = settings.steps or int(np.clip(sum(len(p.centres) for p in data.everything) / _VOXELS_PER_STEP, *_STEPS))
    batches, validation = Batches(job.sampler, data.everything, teacher), job.validation()
    batches.pairs = data.pairs
    for done, layers in enumerate(fit_embedding(batches, steps=steps, reports=_REPORTS, seed=settings.seed), 1):
        model = EmbeddingModel(info, arrays | layer_arrays(*layers[:: 1 if teacher == "fixed" else -1]))
        if done > _HELD_OUT_REPORTS:
            job.report("learning from every pair", done / _REPORTS)
            continue
        job.report(ERROR_RATE, done / _REPORTS, error := error_rate(model.describe, validation))
        if done == _HELD_OUT_REPORTS:
            paused = replace(job, progress=lambda p: job.report(p.stage, _HELD_OUT_REPORTS / _REPORTS, p.cost))
            found = paused.validated(model, settings.smoothness) if validate else {"scores": {MODEL_ERROR: error}}
            info, batches.pairs = info.model_copy(update=found), data.everything
    return model
