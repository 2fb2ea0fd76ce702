"""The methods that learn a similarity from aligned pairs (Michel 2013, chapters 4 and 5)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from napari_mmreg.features.choice import Features
from napari_mmreg.features.maps import forward
from napari_mmreg.features.normalisation import unit_range
from napari_mmreg.learning.embedding import CONTRASTIVE, fit_embedding
from napari_mmreg.learning.experts import fit_experts
from napari_mmreg.learning.hashing import fit_hash
from napari_mmreg.learning.max_margin import Triplets, fit_metric
from napari_mmreg.learning.statistics import affine, equal_error_rate, whitening
from napari_mmreg.parallel import Progress
from napari_mmreg.similarity.histogram import HistogramModel, joint_histogram
from napari_mmreg.similarity.interface import Side
from napari_mmreg.similarity.learned import EmbeddingModel, HashingModel, MaxMarginModel, layer_arrays
from napari_mmreg.similarity.model import SIDES, Model, trained_side
from napari_mmreg.similarity.regression import Candidates, RegressionModel
from napari_mmreg.workflows import pair_settings as options
from napari_mmreg.workflows.samples import Batches, Sampled, Sampler
from napari_mmreg.workflows.train import Method
from napari_mmreg.workflows.training_set import TrainingSet, read_pairs
from napari_mmreg.workflows.validation import WARP_ERROR, best_smoothness, error_rates
from napari_mmreg.tune import P

ERROR_RATE, LIKELIHOOD = "held-out equal error rate (%)", "log-likelihood"
_VALIDATION_SAMPLES = 10_000
_COMPONENTS = 14  # of the features, that the experts see
_EM_ROUNDS = 30
_GAMMAS = (0.0, 1.0, 3.0, 10.0)
_METRIC_ROUNDS = 8
_REPORTS = 25
_HELD_OUT_REPORTS = 17  # after these, the embedding learns from the held-out pairs too


@dataclass(frozen=True)
class Lesson:
    """What a method learns from, and where it reports."""

    data: TrainingSet
    sampler: Sampler
    progress: Callable[[Progress], None]

    @classmethod
    def of(cls, examples: Sequence[Any], settings: options.PairSettings, progress: Callable[[Progress], None]) -> "Lesson":
        features = Features(scales=1)
        if isinstance(settings, options.FeatureSettings):
            features = Features(kind=settings.features, scales=settings.scales)
        data = TrainingSet(
            examples,
            features,
            **settings.model_dump(include={"spacing_mm", "equalisation", "correct_offsets", "seed"}),
            loaded=lambda fraction: progress(Progress("reading the pairs", 0.1 * fraction)),
        )
        return cls(data, Sampler(features, data.ndim, settings.near_voxels, settings.far_voxels), progress)

    def report(self, stage: str, fraction: float, value: float | None = None) -> None:
        self.progress(Progress(stage, 0.1 + 0.75 * fraction, value))

    def training(self, count: int) -> Triplets:
        return self.sampler.triplets(self.data.pairs, count, self.data.rng)

    def validation(self) -> Triplets:
        return self.sampler.triplets(self.data.held_out, _VALIDATION_SAMPLES, self.data.rng)

    def validated(self, model: Model, smoothness: float | None) -> dict[str, Any]:
        """The held-out scores and the smoothness, as changes to the model's header."""
        known = model.with_sides(swapped=False)
        self.report("validating", 1)
        scores = error_rates(known, self.data, self.sampler)
        if smoothness is None:
            smoothness, scores[WARP_ERROR] = best_smoothness(known, self.data, lambda done: self.report("validating", 1 + done / 5))
        return {"scores": scores, "smoothness": smoothness}


def _error_rate(describe: Callable[[np.ndarray, Side], np.ndarray], triplets: Triplets) -> float:
    anchors = describe(triplets.fixed, "fixed")
    return 100 * equal_error_rate(*(np.sum((anchors - describe(rows, "moving")) ** 2, 1) for rows in triplets[1:]))


def _sharper_side(pairs: Sequence[Sampled]) -> Side:
    """The side with more detail along its blurriest axis: T1 beside thick FLAIR slices, CT beside PET."""

    def sharpness(volume: np.ndarray) -> float:
        part = volume[tuple(slice(max(n // 2 - 32, 0), n // 2 + 32) for n in volume.shape)]
        axes = [axis for axis in range(3) if part.shape[axis] > 2]
        return min(np.sum(np.diff(part, 2, a) ** 2) / (np.sum(np.diff(part, 1, a) ** 2) + 1e-9) for a in axes)

    return max(SIDES, key=lambda side: np.mean([sharpness(pair.normalised[side]) for pair in pairs]))


def learn_embedding(lesson: Lesson, settings: options.EmbeddingSettings, *, hold_out: bool = True) -> Model:
    data, teacher = lesson.data, _sharper_side(lesson.data.everything)
    info, arrays = data.model_parts("embedding")
    steps = settings.steps or int(np.clip(sum(len(pair.centres) for pair in data.everything) / 150, 600, P("steps", 10_000)))
    batches, validation = Batches(lesson.sampler, data.everything, teacher), lesson.validation()
    batches.pairs = data.pairs if hold_out else data.everything
    for report, layers in enumerate(fit_embedding(batches, steps=steps, reports=_REPORTS, seed=settings.seed), 1):
        model = EmbeddingModel(info, arrays | layer_arrays(*layers[:: 1 if teacher == "fixed" else -1]))
        if batches.pairs is data.everything:
            lesson.report("learning from every pair", report / _REPORTS)
            continue
        lesson.report(ERROR_RATE, report / _REPORTS, _error_rate(model.describe, validation))
        if report == _HELD_OUT_REPORTS:
            checked = replace(lesson, progress=lambda p: lesson.report(p.stage, _HELD_OUT_REPORTS / _REPORTS))
            info, batches.pairs = model.with_info(**checked.validated(model, settings.smoothness)).info, data.everything
    return model


def _learn_regression(lesson: Lesson, settings: options.RegressionSettings) -> Model:
    data, source = lesson.data, trained_side(settings.simulate, swapped=True)
    drawn = [(pair, pair.draw(-(-settings.samples // len(data.pairs)), data.rng)) for pair in data.pairs]
    x = np.concatenate([getattr(pair, source).at(voxels) for pair, voxels in drawn])
    own, y = (
        unit_range(np.concatenate([pair.normalised[side][tuple(voxels.T)] for pair, voxels in drawn]))
        for side in (source, settings.simulate)
    )
    components = _telling_components(x, own, y)
    rounds = fit_experts(affine(x, components), y, own, experts=settings.experts, rounds=_EM_ROUNDS, seed=settings.seed)
    for done, (experts, likelihood) in enumerate(rounds, 1):  # noqa: B007
        lesson.report(LIKELIHOOD, done / _EM_ROUNDS, likelihood)
    pair = data.held_out[0]
    candidates = Candidates.of(getattr(pair, source), components, experts)
    truth = unit_range(pair.normalised[settings.simulate]).ravel()[pair.centres]
    gamma = min(_GAMMAS, key=lambda gamma: np.abs(candidates.chosen(gamma).ravel()[pair.centres] - truth).mean())
    info, arrays = data.model_parts("regression", source=source, gamma=gamma)
    return RegressionModel(info, {**arrays, "components": components, **experts._asdict()})


def _telling_components(x: np.ndarray, own: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A layer to a few white components: the voxel's own intensity, the best linear guess of y, and the principal ones."""
    white = whitening(x)
    guesses = affine(x, white).T @ np.column_stack([own - own.mean(), y - y.mean()])
    return np.float32(white @ np.linalg.qr(np.column_stack([guesses, np.eye(len(guesses))]))[0][:, :_COMPONENTS])


def _learn_hashing(lesson: Lesson, settings: options.HashingSettings) -> Model:
    triplets, validation = lesson.training(settings.samples), lesson.validation()
    info, arrays = lesson.data.model_parts("hashing")
    fixed, moving = np.vstack([triplets.fixed] * 2), np.vstack(triplets[1:])
    matching = np.arange(len(fixed)) < len(triplets.fixed)
    for found in fit_hash(fixed, moving, matching, bits=settings.bits, seed=settings.seed, shrinkage=P("hs", 1.0)):
        model = HashingModel(info, {**arrays, **layer_arrays([found.fixed], [found.moving]), "alphas": found.alphas})
        lesson.report(ERROR_RATE, len(found.alphas) / settings.bits, _error_rate(model.describe, validation))
    return model


def _learn_metric(lesson: Lesson, settings: options.MaxMarginSettings, *, method: str) -> Model:
    validation = lesson.validation()
    rounds = fit_metric(
        lesson.training(settings.samples),
        validation,
        boosted=method == "bmm",
        rank=settings.rank,
        rounds=_METRIC_ROUNDS,
        seed=settings.seed,
    )
    for done, metric in enumerate(rounds, 1):
        lesson.report(ERROR_RATE, done / _METRIC_ROUNDS, 100 * metric.error_rate)
    reach = np.quantile(np.abs(affine(validation.fixed, metric.fixed)), 0.995) + 1e-9  # channels are packed from −1 to 1
    info, arrays = lesson.data.model_parts(method)
    return MaxMarginModel(info, arrays | layer_arrays([metric.fixed / reach], [metric.moving / reach]))


def _learn_histogram(lesson: Lesson, settings: options.HistogramSettings) -> Model:
    joints = [joint_histogram(*(unit_range(p.normalised[side][p.usable]) for side in SIDES)) for p in lesson.data.pairs]
    info, arrays = lesson.data.model_parts("histogram", divergence=settings.divergence, blend=P("blend", {"mi": 1.0}))
    return HistogramModel(info, {**arrays, "joint": np.mean(joints, 0)})


def _method(summary: str, kind: type[options.PairSettings], learn: Callable[[Lesson, Any], Model]) -> Method:
    def fit(examples: Sequence[Any], settings: options.PairSettings, progress: Callable[[Progress], None]) -> Model:
        lesson = Lesson.of(examples, settings, progress)
        model = learn(lesson, settings)
        return model if model.info.scores else model.with_info(**lesson.validated(model, settings.smoothness))

    return Method(summary, kind, SIDES, read_pairs, fit)


EMBEDDING = _method(
    "A small network per modality. The most accurate method for aligned pairs.", options.EmbeddingSettings, learn_embedding
)
REGRESSION = _method(
    "Simulates one modality from the other, with a mixture of experts.", options.RegressionSettings, _learn_regression
)
HASHING = _method("Boosted binary codes, compared by Hamming distance.", options.HashingSettings, _learn_hashing)
LMCA = _method(
    "A linear metric with a large margin, by gradient descent.", options.MaxMarginSettings, partial(_learn_metric, method="lmca")
)
BMM = _method(
    "A linear metric with a large margin, by boosting.", options.MaxMarginSettings, partial(_learn_metric, method="bmm")
)
HISTOGRAM = _method(
    "The distance from the training pairs' joint histogram: the baseline.", options.HistogramSettings, _learn_histogram
)
