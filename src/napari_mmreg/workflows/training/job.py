"""What every method that learns from pairs is given: the data, a way to sample it, and somewhere to report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_mmreg.features.choice import Features
from napari_mmreg.learning.max_margin import Triplets
from napari_mmreg.learning.statistics import equal_error_rate
from napari_mmreg.parallel import Progress
from napari_mmreg.similarity.interface import Side
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.similarity.models.verdict import MIND_ERROR, MODEL_ERROR, VAGUE
from napari_mmreg.workflows.training import pair_settings as options
from napari_mmreg.workflows.training.samples import Sampled, Sampler
from napari_mmreg.workflows.training.training_set import TrainingSet
from napari_mmreg.workflows.training.validation import LADDER, error_rates, trial

ERROR_RATE = "held-out equal error rate (%)"
_VALIDATION_SAMPLES = 10_000
_CONVINCING = 0.7  # of MIND's equal error rate


@dataclass(frozen=True)
class TrainingJob:
    data: TrainingSet
    sampler: Sampler
    progress: Callable[[Progress], None]

    @classmethod
    def of(
        cls, examples: Sequence[Any], settings: options.PairSettings, progress: Callable[[Progress], None]
    ) -> "TrainingJob":
        features, colour = Features(scales=1), False
        if isinstance(settings, options.FeatureSettings):
            features, colour = Features(kind=settings.features, scales=settings.scales), settings.colour
        data = TrainingSet(
            examples,
            features,
            **settings.model_dump(include={"spacing_mm", "equalisation", "max_offset_voxels", "seed"}),
            usual_equalisation=settings.usual_equalisation,
            colour=colour,
            loaded=lambda fraction: progress(Progress("reading the pairs", 0.1 * fraction)),
        )
        near = settings.near_voxels or min(1.0 + data.blurred, settings.far_voxels)
        return cls(data, Sampler(features, data.ndim, near, settings.far_voxels), progress)

    def report(self, stage: str, fraction: float, value: float | None = None) -> None:
        self.progress(Progress(stage, 0.1 + 0.75 * fraction, value))

    def training(self, count: int, pairs: Sequence[Sampled] = ()) -> Triplets:
        return self.sampler.triplets(pairs or self.data.pairs, count, self.data.rng)

    def validation(self, pairs: Sequence[Sampled] = ()) -> Triplets:
        return self.sampler.triplets(pairs or self.data.held_out, _VALIDATION_SAMPLES, self.data.rng)

    def validated(self, model: Model, smoothness: float | None) -> dict[str, Any]:
        """The held-out scores and the smoothness, as changes to the model's header."""
        known = model.with_sides(swapped=False)
        self.report("validating", 1)
        scores = error_rates(known, self.data, self.sampler)
        # On scans that it has partly learned by heart, even a vague model does best when soft.
        vague = scores.get(MODEL_ERROR, 0) > VAGUE
        smoothness, misses = trial(
            known,
            self.data,
            (smoothness,) if smoothness else LADDER[vague:],
            lambda done, error: self.report("error by smoothness (mm)", 1 + done / 5, error),
        )
        found: dict[str, Any] = {"scores": scores | misses, "smoothness": smoothness}
        if not model.info.left_out and scores.get(MODEL_ERROR, 50) < _CONVINCING * scores.get(MIND_ERROR, 0):
            found["unmatched"] = ()  # the pairs do match, in a way that only learning can see
        return found


def error_rate(describe: Callable[[np.ndarray, Side], np.ndarray], triplets: Triplets) -> float:
    anchors = describe(triplets.fixed, "fixed")
    return 100 * equal_error_rate(*(np.sum((anchors - describe(rows, "moving")) ** 2, 1) for rows in triplets[1:]))
